// Typesets a `blocks.Report`, given as JSON. Its strings are only ever shown, never evaluated.
#let report = json(bytes(sys.inputs.report))

#let (ink, muted, rule, brand) = ("#17262f", "#52626c", "#dbe2e6", "#12394a").map(rgb)
#let tones = (
  "alarm": ("▲", "#a8231b", "#fdebe9"),
  "watch": ("◆", "#7a4d00", "#fdf2d9"),
  "data incomplete": ("◐", "#7a4d00", "#edf0f2"),
  "as expected": ("✓", "#17633f", "#e6f4ec"),
  "better": ("★", "#17633f", "#e6f4ec"),
  "too few cases to tell": ("○", "#52626c", "#edf0f2"),
)
#let toned(tone, words) = {
  let (mark, colour, _) = tones.at(tone)
  text(fill: rgb(colour), weight: "bold", text(font: "DejaVu Sans Mono", mark) + sym.space.nobreak + words)
}

#set document(title: report.title + " · " + report.subtitle)
#set text(font: ("Liberation Sans", "Arial", "Helvetica", "Libertinus Serif"), size: 9.5pt, fill: ink, lang: "en", region: "gb")
#set par(leading: 0.55em)
#set page(
  paper: "a4",
  margin: (x: 16mm, top: 22mm, bottom: 18mm),
  header: text(size: 8pt, fill: muted, {
    text(weight: "bold", fill: brand, "Riskwatch")
    if report.simulated {
      h(1em)
      box(fill: rgb("#ffe08a"), outset: 3pt, radius: 3pt, text(fill: ink, weight: "bold", "Simulated data: no real patient or hospital"))
    }
    h(1fr)
    report.subtitle
  }),
  footer: text(size: 8pt, fill: muted, {
    report.title + " · " + report.footer
    h(1fr)
    context counter(page).display("1 of 1", both: true)
  }),
)
#show heading.where(level: 1): set text(size: 14pt, fill: brand)
#show heading.where(level: 2): set text(size: 11pt)
#show heading: set block(above: 1.5em, below: 0.8em)

#let small(words) = text(size: 8pt, fill: muted, words)
#let card = grid.cell.with(stroke: 0.6pt + rule, inset: 8pt, breakable: false)

#let banner(it) = {
  let (_, colour, wash) = tones.at(it.tone)
  block(width: 100%, fill: rgb(wash), stroke: (left: 5pt + rgb(colour)), inset: 13pt, {
    block(text(size: 15pt, toned(it.tone, it.title)))
    set text(size: 10.5pt)
    block(it.text)
    if it.steps.len() > 0 {
      block(below: 0.7em, strong("What to do next"))
      if it.steps.len() > 1 { enum(spacing: 0.7em, ..it.steps) } else { it.steps.first() }
    }
  })
}

#let stats(it) = block(above: 1.4em, below: 0.6em, sticky: true, small(upper(it.title))) + grid(
  columns: (1fr,) * it.stats.len(),
  gutter: 6pt,
  ..it.stats.map(stat => card(stack(spacing: 6pt, small(stat.label), text(size: 18pt, weight: "bold", stat.value), small(stat.note)))),
)

#let figures(it) = {
  let beside = it.figures.len() == 1 and not it.wide
  let draw-figure(figure) = {
    let picture = image(bytes(figure.svg), format: "svg", alt: figure.title, width: 100%)
    card(stack(
      spacing: 7pt,
      strong(figure.title),
      grid(columns: if beside { (1fr, 1fr) } else { 1fr }, column-gutter: 22pt, row-gutter: 7pt, align: horizon, picture, small(figure.caption)),
    ))
  }
  grid(columns: if it.wide or beside { 1fr } else { (1fr, 1fr) }, gutter: 6pt, ..it.figures.map(draw-figure))
}

#let flow(it) = {
  let step(content) = box(stroke: 0.6pt + muted, inset: 7pt, radius: 3pt, (strong(content.title), ..content.lines).join(linebreak()))
  let excluded = if it.excluded == none { () } else { (pad(left: 50%, align(left, step(it.excluded))), sym.arrow.b) }
  let arms = grid(columns: it.arms.len(), gutter: 6pt, ..it.arms.map(step))
  block(breakable: false, width: 100%, align(center, stack(spacing: 6pt, step(it.source), sym.arrow.b, ..excluded, step(it.included), sym.arrow.b, arms)))
}

#let highlight-fills = (best: rgb("#e6f1f5"), flagged: rgb("#fdf2d9"))
#let cell(value) = if type(value) == str { value } else {
  let body = if value.tone != "" { toned(value.tone, value.text) } else { value.text }
  if value.detail != "" { body += linebreak() + small(value.detail) }
  if value.highlight == "" { body } else { table.cell(fill: highlight-fills.at(value.highlight), strong(body)) }
}

#let tabulate(it) = {
  let layout = it.layout.clusters()
  block(sticky: true, above: 1.4em, below: 0.4em, strong(it.title))
  // A long heading would otherwise take its whole width from the columns of words.
  let head((name, kind)) = {
    let width = if kind != "n" or name.len() < 12 { auto } else if name.len() < 18 { 5em } else { 11em }
    box(width: width, text(fill: muted, weight: "bold", name))
  }
  set text(size: if layout.len() > 6 { 7.5pt } else { 8.5pt })
  block(breakable: it.rows.len() > 12, table(
    columns: layout.map(kind => if kind == "w" { 1fr } else { auto }),
    align: (x, y) => (if layout.at(x) == "n" { right } else { left }) + (if y == 0 { bottom } else { top }),
    stroke: (_, y) => (bottom: (if y == 0 { 1pt } else { 0.4pt }) + rule),
    inset: (x: 5pt, y: 4pt),
    table.header(..it.columns.zip(layout).map(head)),
    ..it.rows.flatten().map(cell),
  ))
}

#let show-block = (
  banner: banner,
  stats: stats,
  figures: figures,
  flow: flow,
  table: tabulate,
  bullets: it => list(..it.lines),
  code: it => raw(it.text, block: true),
  warning: it => block(width: 100%, fill: highlight-fills.flagged, inset: 9pt, it.text),
  heading: it => heading(level: 2, it.text),
  text: it => par(it.text),
  note: it => par(small(it.text)),
  notice: it => block(width: 100%, fill: rgb("#e6f1f5"), inset: 9pt, it.text),
)

#block(below: 0.9em, small(upper(report.eyebrow)))
#block(text(size: 22pt, weight: "bold", report.title))
#for section in report.sections {
  if section.title != "" { heading(section.title) }
  for it in section.blocks { show-block.at(it.kind)(it) }
}
