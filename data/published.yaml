# For fsq and geolife, figures from Wang, Fang, Zeng and Cheng, "Where Would I Go Next? Large
# Language Models as Human Mobility Predictors", arXiv 2308.15197.
# top1, top10 and top10_wot are results of gpt-3.5-turbo-0613.
fsq:
  markov: {acc@1: 0.160, acc@5: 0.325, acc@10: 0.364, f1: 0.144, ndcg@10: 0.266}
  lstm: {acc@1: 0.169, acc@5: 0.390, acc@10: 0.471, f1: 0.130, ndcg@10: 0.312}
  lstm-attn: {acc@1: 0.170, acc@5: 0.394, acc@10: 0.475, f1: 0.136, ndcg@10: 0.314}
  deepmove: {acc@1: 0.193, acc@5: 0.433, acc@10: 0.523, f1: 0.155, ndcg@10: 0.349}
  mobtcast: {acc@1: 0.202, acc@5: 0.459, acc@10: 0.555, f1: 0.166, ndcg@10: 0.368}
  mhsa: {acc@1: 0.202, acc@5: 0.470, acc@10: 0.573, f1: 0.149, ndcg@10: 0.376}
  top1: {acc@1: 0.274, f1: 0.221}
  top10: {acc@1: 0.246, acc@5: 0.579, acc@10: 0.695, f1: 0.172, ndcg@10: 0.459}
  top10_wot: {acc@1: 0.232, acc@5: 0.574, acc@10: 0.692, f1: 0.147, ndcg@10: 0.451}
geolife:
  markov: {acc@1: 0.241, acc@5: 0.381, acc@10: 0.395, f1: 0.227, ndcg@10: 0.327}
  lstm: {acc@1: 0.284, acc@5: 0.558, acc@10: 0.591, f1: 0.193, ndcg@10: 0.447}
  lstm-attn: {acc@1: 0.298, acc@5: 0.546, acc@10: 0.582, f1: 0.213, ndcg@10: 0.450}
  deepmove: {acc@1: 0.261, acc@5: 0.542, acc@10: 0.587, f1: 0.189, ndcg@10: 0.426}
  mobtcast: {acc@1: 0.295, acc@5: 0.513, acc@10: 0.562, f1: 0.173, ndcg@10: 0.434}
  mhsa: {acc@1: 0.314, acc@5: 0.564, acc@10: 0.608, f1: 0.218, ndcg@10: 0.465}
  top1: {acc@1: 0.451, f1: 0.404}
  top10: {acc@1: 0.366, acc@5: 0.825, acc@10: 0.874, f1: 0.259, ndcg@10: 0.645}
  top10_wot: {acc@1: 0.330, acc@5: 0.829, acc@10: 0.873, f1: 0.216, ndcg@10: 0.628}
  # Variants of top1. temperature and paraphrases are means of five runs.
  temperature: {acc@1: 0.446, f1: 0.398, deviations: {acc@1: 0.0098}}
  paraphrases: {acc@1: 0.449, f1: 0.406, deviations: {acc@1: 0.0056}}
  gpt-4: {acc@1: 0.453, f1: 0.405}

# The trajectory benchmarks. `test_targets` is the `hash_test_targets` of the published samples.
# A row without a `source` is second-hand: later papers quote it, and we have not read the original.
trajectory_benchmarks:
  nyc:
    test_targets: 23e5a36150b1a4a545c302491542e4c85928e39ab94f7abc90afc55a3aad7c69
    without_time:
      - {method: GETNext, scores: {acc@1: 0.2435}}
      - {method: STHGCN, source: its README, scores: {acc@1: 0.2734, acc@5: 0.5361, acc@10: 0.6244, mrr: 0.3915}}
      - {method: GNPR-SID, scores: {acc@1: 0.2924}}
    with_time:
      - {method: LLM4POI, scores: {acc@1: 0.3372}}
      - {method: GNPR-SID, scores: {acc@1: 0.3618}}
      - {method: Refine-POI, scores: {acc@1: 0.3751}}
      - {method: GA-LLM, scores: {acc@1: 0.3919}}
      # Appendix.md in github.com/hugh2009hugh/GA-LLM
      - {method: GA-LLM on Llama 2 7B, source: its appendix, scores: {acc@1: 0.3988, acc@5: 0.6337}}
      - {method: GA-LLM on Qwen2.5-3B, source: its appendix, scores: {acc@1: 0.4070, acc@5: 0.6448}}
  tokyo:
    test_targets: 3f2420af25a202af1146cf5c78f695e99838db9a8e22c2911a13fb378651d0db
    without_time:
      - {method: GNPR-SID, scores: {acc@1: 0.2568}}
      - {method: STHGCN, source: its README, scores: {acc@1: 0.2950, acc@5: 0.5207, acc@10: 0.5980, mrr: 0.3986}}
    with_time:
      - {method: LLM4POI, scores: {acc@1: 0.3035}}
      - {method: GNPR-SID, scores: {acc@1: 0.3062}}
      - {method: GA-LLM, scores: {acc@1: 0.3482}}
      - {method: Refine-POI, scores: {acc@1: 0.3552}}

# The users of the HuMob Challenge 2024 on whom Llama3-8B-Mob (Tang et al. 2024) was validated.
# LP-BERT was rerun by Tang et al. Its DTW is rescored with the reference code's current rule.
day_benchmarks:
  humob_b:
    test_targets: 3eb2194696a9dca099b8cd543df0dde8746311adc5a19a0e36fe665c42893bc7
    rows:
      - {method: LP-BERT, source: Tang et al.'s rerun, scores: {geo_bleu_3: 0.313, dtw: 44.2}}
      - {method: Llama-3-8B-Mob, source: Tang et al., scores: {geo_bleu_3: 0.354}}
  humob_c:
    test_targets: 3f0771282102e368611af3561c3130b4745c907281416e5fbe5ddfdb530ecc99
    rows:
      - {method: LP-BERT, source: Tang et al.'s rerun, scores: {geo_bleu_3: 0.268, dtw: 42.4}}
      - {method: Llama-3-8B-Mob, source: Tang et al., scores: {geo_bleu_3: 0.297}}
