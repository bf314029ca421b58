from wean.cli.app import main

main()
