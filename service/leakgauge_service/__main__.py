from leakgauge_service.cli import main

main()
