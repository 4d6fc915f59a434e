"""The methods of `--task start-time`: when does the next stay start?"""
