"""Answers a recipe's questions in words, and compares each answer with the paper's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from monitoring.documents.blocks import Block, Bullets, Text
from monitoring.documents.formatters import format_interval, format_number
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.study.fairness import PARITY_LABELS, compute_disparities
from monitoring.study.questions import Answer, Question
from monitoring.study.results import SIGNIFICANT_VERDICTS, OutcomeEvaluation, StudyResults
from monitoring.study.statistics import Interval, classify_gain, get_decimal_places

ANSWER_LABELS: dict[Answer, str] = {
    "yes": "Yes",
    "no": "No, the reverse",
    "unclear": "No clear difference",
}


@dataclass(frozen=True)
class OutcomeAnswer:
    answer: Answer
    evidence: str


def generate_answer_blocks(results: StudyResults, question: Question) -> Iterator[Block]:
    answers = {
        outcome: answer_question(results, question, outcome)
        for outcome in question.get_applicable_outcomes(results.recipe)
    }
    get_label = results.recipe.get_outcome_label
    yield Text(question.text, "heading")
    if len(answers) == 1:
        (outcome_answer,) = answers.values()
        yield Text(f"{ANSWER_LABELS[outcome_answer.answer]}. {outcome_answer.evidence}")
    else:
        answer_counts = {
            label: sum(outcome_answer.answer == answer for outcome_answer in answers.values())
            for answer, label in ANSWER_LABELS.items()
        }
        yield Text(
            " ".join(
                f"{label} for {count} of {len(answers)} outcomes."
                for label, count in answer_counts.items()
                if count
            )
        )
        yield Bullets(
            [
                f"{get_label(outcome)}: {ANSWER_LABELS[item.answer].lower()}. {item.evidence}"
                for outcome, item in answers.items()
            ]
        )
    yield from _compare_with_paper(results, question, answers)


def answer_question(results: StudyResults, question: Question, outcome: str) -> OutcomeAnswer:
    """Compare the best of `question.models` with the best of `question.against`."""
    evaluation = results.build_evaluations(outcome)[0]
    model, reference_model = (
        evaluation.rank_models(names)[0]
        for names in question.select_models(results.recipe, outcome)
    )
    if question.less_fair_by:
        disparities = compute_disparities(results, outcome)
        return _compare_parity(
            {
                name: disparities[name][question.less_fair_by].ratios["parity"]
                for name in (model, reference_model)
            }
        )
    return _compare_performance(evaluation, model, reference_model)


def _compare_performance(
    evaluation: OutcomeEvaluation, model: str, reference_model: str
) -> OutcomeAnswer:
    primary_metric, *secondary_metrics = evaluation.paired_metrics[:2]
    spec = METRIC_SPECS[primary_metric]
    gain = evaluation.compute_gain(model, reference_model, primary_metric)
    value_text, reference_text = (
        format_number(evaluation.estimates[name][primary_metric].value, spec.precision)
        for name in (model, reference_model)
    )
    evidence = (
        f"{spec.label} is {value_text} for “{model}”, against {reference_text} for "
        f"“{reference_model}”: a gain of {format_gain(primary_metric, gain)}."
    )
    for metric in secondary_metrics:
        secondary_gain = evaluation.compute_gain(model, reference_model, metric)
        verdict = classify_gain(secondary_gain)
        if verdict in SIGNIFICANT_VERDICTS and verdict != classify_gain(gain):
            evidence += (
                f" However, it is clearly {verdict} on {METRIC_SPECS[metric].label}: "
                f"a gain of {format_gain(metric, secondary_gain)}."
            )
    return OutcomeAnswer("yes" if gain.low > 0 else "no" if gain.high < 0 else "unclear", evidence)


def _compare_parity(ratios_by_model: dict[str, Interval]) -> OutcomeAnswer:
    """Answer "yes" if the first model's whole interval is below the second's."""
    (model, ratio), (reference_model, reference_ratio) = ratios_by_model.items()
    evidence = (
        f"The {PARITY_LABELS['parity'].lower()}, where 1 is even, is {format_interval(*ratio)} "
        f"for “{model}” and {format_interval(*reference_ratio)} for “{reference_model}”."
    )
    if ratio.high < reference_ratio.low:
        return OutcomeAnswer("yes", evidence)
    return OutcomeAnswer("no" if ratio.low > reference_ratio.high else "unclear", evidence)


def format_gain(metric: str, gain: Interval) -> str:
    return format_interval(*gain, get_decimal_places(METRIC_SPECS[metric].precision, [gain]))


def _compare_with_paper(
    results: StudyResults, question: Question, answers: dict[str, OutcomeAnswer]
) -> Iterator[Text]:
    paper_answers = {
        outcome: paper_answer
        for outcome in answers
        if (paper_answer := question.get_paper_answer(outcome))
    }
    if not paper_answers:
        return
    differing_outcomes = [
        outcome for outcome, answer in paper_answers.items() if answers[outcome].answer != answer
    ]
    reversed_outcomes = [
        outcome
        for outcome in differing_outcomes
        if {answers[outcome].answer, paper_answers[outcome]} == {"yes", "no"}
    ]

    def format_sentence(text: str, outcomes: Sequence[str]) -> str:
        labels = "; ".join(map(results.recipe.get_outcome_label, outcomes))
        return f"{text} for: {labels}." if len(answers) > 1 else f"{text}."

    sentences = [
        format_sentence(text, outcomes)
        for text, outcomes in {
            "This reverses the paper’s result": reversed_outcomes,
            "This differs from the paper’s result": [
                outcome for outcome in differing_outcomes if outcome not in reversed_outcomes
            ],
        }.items()
        if outcomes
    ] or ["This agrees with the paper."]
    yield Text(
        " ".join([*sentences, question.paper_result]).strip(),
        "notice" if differing_outcomes else "note",
    )
