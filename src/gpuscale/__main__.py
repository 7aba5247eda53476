from gpuscale.cli.main import main

main()
