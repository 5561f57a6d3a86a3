"""Format 3: shadow scores, uploaded outcomes, and each study's age and device."""

import sqlalchemy as sa
from alembic import op

from fourview.data.result_rows import image_cells
from fourview_gateway.state.facts import parse_image

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("studies", sa.Column("age", sa.Integer()))
    for name in ("manufacturer", "device_model"):
        op.add_column("studies", sa.Column(name, sa.String(), nullable=False, server_default=""))
    op.create_table(
        "shadow_scores",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_id", sa.Integer(), sa.ForeignKey("studies.id"), nullable=False, index=True),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("demo", sa.Boolean(), nullable=False),
        sa.Column("breasts", sa.String()),
        sa.Column("agrees", sa.Boolean()),
        sa.Column("due_at", sa.Double()),
        sa.Column("lease", sa.String()),
        sa.Column("leased_until", sa.Double()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", sa.String()),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "shadow_scores_due", "shadow_scores", ["due_at"], sqlite_where=sa.text("due_at IS NOT NULL")
    )
    op.create_table(
        "outcome_sheets",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("sheet", sa.LargeBinary(), nullable=False),
        sa.Column("rules", sa.String(), nullable=False),
    )
    _fill_studies()


def _fill_studies() -> None:
    """Take the age and device from the image that each study's last revision names."""
    connection = op.get_bind()
    named = sa.text(
        "SELECT r.study_id, facts FROM revisions r JOIN instances ON file = identity_file ORDER BY number"
    )
    update = sa.text(
        "UPDATE studies SET age = :age, manufacturer = :manufacturer, device_model = :device_model"
        " WHERE id = :id"
    )
    for row in connection.execute(named).all():
        connection.execute(update, image_cells(parse_image(row.facts)) | {"id": row.study_id})
