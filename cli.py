from contra_db.cli import main

main()
