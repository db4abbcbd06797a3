from gpumanager.cli import main

main()
