"""The methods of `--task days` and of itineraries: where is the user in each half hour?"""
