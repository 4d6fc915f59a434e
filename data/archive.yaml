# The LLM-Mob authors' repository, at the commit that released their data and answers.
url: https://github.com/xlwang233/LLM-Mob/archive/9ace25f7ca08971bd0b81f6d06f52d557a12aed3.zip

terms: |
  The benchmarks are other people's data. Cite them, and do not pass the files on.
    geolife  Zheng et al. 2010, Microsoft Research: non-commercial use only, no redistribution.
    fsq      Yang et al. 2014, Foursquare check-ins in New York: no licence to redistribute.
    Both were prepared by Hong et al. 2023. GPT-3.5's answers are from Wang et al. 2023 (MIT).

# A regular expression for the files to read: the three splits of each dataset, and GPT-3.5's
# answers for each user. Other files are neither read nor verified.
files: '(\w+_(train|valid|test)|\d+)\.csv'

# The digest of each directory's matching files: `sha256sum FILE... | sha256sum`, sorted by name.
folders:
  data/fsq: a17bf58d10ec5c48194a1f54c2bb43bcf77915ad42660f26c17113b17a9e8a90
  data/geolife: bbbc0ee585bfcc4f88074cb4f8e6d638eef69f5b9b88e119cee9afbe501716bb
  results/fsq/top1: f99377511b9422d9f10e3f81033c4736cb8d0c95bdab11921373b85a8f73cbf4
  results/fsq/top10_wot: 9064337f3697b3e76f9308aad7e2d330f8fd0e393e93df1a0a34ce7ade68fa85
  results/geolife/top1: e0bb564fdb4bdfad9749299b79ded0ff603e76a3cbcef4f5493b97808e3dbad3
  results/geolife/top10: 30703ff4c3da0d55e7ec7e707a54b11c209331e59ae37953a2960ac35611ee95
  results/geolife/top10_wot: 9eee15a606dd421f49b9bd96ece94beb1349ffbd93183c851398435fe34f5e5f
