from tensorkiln.compat._launcher import main

main()
