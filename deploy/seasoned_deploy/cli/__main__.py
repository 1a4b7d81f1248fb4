from seasoned_deploy.cli import main

main()
