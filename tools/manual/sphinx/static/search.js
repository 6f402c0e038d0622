// Sphinx's search uses these two in place of its own.

// `torch.stft`, `wg.stft` and `stft` are one query.
var splitQuery = (query) =>
  query
    .replace(/\b(torch|wingrad|wg|F)\.(?=\w)/gi, "")
    .split(/[^\p{Letter}\p{Number}_]+/u)
    .filter(Boolean);

// The weights are Sphinx's. Among equals, `wg.sum` comes before `wg.Tensor.sum`.
var Scorer = {
  score: ([, title, , description, score]) =>
    description ? score - title.split(".").length / 10 : score,
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
