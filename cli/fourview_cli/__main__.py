from fourview_cli.main import main

main()
