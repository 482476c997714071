from monitoring.cli.main import main

main()
