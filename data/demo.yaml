# The simulation parameters of `demo`, a synthetic dataset.
seed: 7
people: 24
weeks: 12
curiosity: 0.12 # probability of a random venue of the category, if it has several favourites

# By category: the total number of venues, and the number that each user prefers.
venues:
  office: {in_town: 8, favourites: 1}
  campus: {in_town: 2, favourites: 1}
  gym: {in_town: 5, favourites: 1}
  cafe: {in_town: 14, favourites: 2}
  restaurant: {in_town: 60, favourites: 3}
  shop: {in_town: 20, favourites: 2}
  park: {in_town: 12, favourites: 2}
  friend: {in_town: 50, favourites: 2}

# Each user follows one routine: activities sorted by start hour. An activity visits a venue of the
# category `to` for about `minutes`, with probability `chance` on each of `days` (0 is Monday).
routines:
  office worker:
    - {to: cafe, days: [0, 1, 2, 3, 4], hour: 8.2, minutes: 20, chance: 0.3}
    - {to: office, days: [0, 1, 2, 3, 4], hour: 8.8, minutes: 210, chance: 0.95}
    - {to: shop, days: [5], hour: 10.5, minutes: 60, chance: 0.8}
    - {to: restaurant, days: [0, 1, 2, 3, 4], hour: 12.4, minutes: 45, chance: 0.55}
    - {to: office, days: [0, 1, 2, 3, 4], hour: 13.2, minutes: 250, chance: 0.95}
    - {to: park, days: [6], hour: 14, minutes: 100, chance: 0.6}
    - {to: gym, days: [1, 3], hour: 18, minutes: 70, chance: 0.7}
    - {to: friend, days: [4, 5], hour: 19.5, minutes: 170, chance: 0.45}
  student:
    - {to: campus, days: [0, 1, 2, 3], hour: 10, minutes: 280, chance: 0.85}
    - {to: park, days: [5, 6], hour: 13, minutes: 120, chance: 0.4}
    - {to: cafe, days: [0, 1, 2, 3, 4], hour: 15.2, minutes: 90, chance: 0.5}
    - {to: shop, days: [0, 4], hour: 17.2, minutes: 30, chance: 0.7}
    - {to: gym, days: [2, 6], hour: 18, minutes: 80, chance: 0.6}
    - {to: restaurant, days: [4, 5], hour: 19, minutes: 90, chance: 0.5}
    - {to: friend, days: [3, 4, 5], hour: 21, minutes: 180, chance: 0.5}
  late shift:
    - {to: gym, days: [1, 3, 5], hour: 9.5, minutes: 70, chance: 0.6}
    - {to: shop, days: [0, 4], hour: 11, minutes: 45, chance: 0.75}
    - {to: park, days: [0, 6], hour: 12.5, minutes: 90, chance: 0.5}
    - {to: cafe, days: [1, 2, 3, 4, 5], hour: 13.3, minutes: 25, chance: 0.35}
    - {to: office, days: [1, 2, 3, 4, 5], hour: 14, minutes: 480, chance: 0.95}
    - {to: friend, days: [6], hour: 17, minutes: 180, chance: 0.6}
    - {to: restaurant, days: [4, 5], hour: 22.3, minutes: 60, chance: 0.4}
