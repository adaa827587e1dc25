from seeknal_dagster.cli.main import main

main()
