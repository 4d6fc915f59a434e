from llm_mob_local.cli.main import main

if __name__ == "__main__":
    main()
