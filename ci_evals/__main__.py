from ci_evals.cli.main import main

main()
