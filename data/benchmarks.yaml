# The files of the trajectory benchmarks, in their authors' repositories at fixed commits.
terms: |
  The trajectory benchmarks are other people's data. Cite them, and do not pass the files on.
    Both are Foursquare check-ins (Yang et al. 2014), with no licence to redistribute.
    nyc    Split by GETNext (Yang et al. 2022).
    tokyo  Split by the rules of STHGCN (Yan et al. 2023).

# `name` is the file's name in the cache and under LLM_MOB_LOCAL_BENCHMARKS.
files:
  nyc:
    name: NYC.zip
    url: https://raw.githubusercontent.com/songyangme/GETNext/2714a57b5c009db2605dbb8af2eee7f424da09cc/dataset/NYC.zip
    sha256: 5c72fcbadbd287b589a11c660a43d0cae7964d61829df84832c3aa67455ef5e0
  tokyo:
    name: tokyo-raw.zip
    url: https://raw.githubusercontent.com/ant-research/Spatio-Temporal-Hypergraph-Model/27b595846d29019799485985bff49f9ed02c4ade/data/tky/raw.zip
    sha256: 823cd400a8d67b360c50217c1e8141e566a2b804ca8af9feac9ff9c0f76220c7
