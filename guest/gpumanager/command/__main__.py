from gpumanager.command.main import main

main()
