"""A backbone small enough to keep its weights in git, and a way to run the commands that need it."""

from timm.models import ResNet, register_model
from timm.models.resnet import BasicBlock
from typer.testing import CliRunner

from fourview_cli.main import app

BACKBONE = "tiny_released_resnet"


@register_model
def tiny_released_resnet(in_chans=3, num_classes=0, **_):
    return ResNet(
        BasicBlock,
        layers=(1, 1, 1, 1),
        channels=(4, 4, 8, 24),
        stem_type="deep",
        stem_width=4,
        in_chans=in_chans,
        num_classes=num_classes,
        zero_init_last=False,
    )


def fourview_here(*arguments):
    """Run a command in this process, where timm knows the backbone, and return what it printed."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
