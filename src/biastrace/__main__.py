from biastrace.cli import main

main()
