from npugen.cli.app import main

main()
