// Label: one large picture, or one text, and all of its tags. With ?picture=KEY it edits that one, and then goes back.

import { canUndo, oneAtATime, save, say, undo } from "./actions.js";
import { ask, CONFLICT, get, pause, persistently, pictureAddress, request } from "./api.js";
import { Choice, differences, reportOvertaken, Ticks } from "./choice.js";
import { button, changes, count, empty, fill, h, kbd, link, stepButton } from "./dom.js";
import { recall, remember } from "./memory.js";
import { go, hasTexts, noun, state, tagById } from "./state.js";
import { tagList } from "./tag_list.js";
import { reader, showMarked, turnPage, wholeText, words } from "./text.js";
import { enlarge } from "./viewer.js";

// The other guesses stand still for this long after a tick, so that a run of keys meets the screen that it began on.
const HOLD_MILLISECONDS = 450;
const UNANSWERED = { value: null, unsure: false, probability: null, guess: null, ruled: false };
export const SHORTCUTS = [
  ["1 … 9 0", "Flip one of the first ten tags"],
  ["/", "Find a tag; Enter flips it"],
  ["↑ ↓", "Move among the tags"],
  ["Space", "Flip the tag that you are on"],
  ["Y N U", "Answer yes, no or unsure, and move on"],
  ["W", "Why this tag? Show its evidence"],
  ...(hasTexts
    ? [
        ["PgUp PgDn", "Scroll a long text"],
        ["M", "Scroll to the marked words"],
      ]
    : []),
  ["Enter", `Confirm, and go to the next ${noun}`],
  ["S", `Skip the ${noun}`],
  ["Z", "Undo"],
];

const ticks = new Ticks("label");
const nameOf = (choice) => tagById(choice.tag)?.name;
const titleOf = ({ name }) => (hasTexts && /^\d+$/.test(name) ? `row ${name}` : name);
const leave = () => (history.state.canGoBack ? history.back() : go("browse"));

/** The large picture, once it can be drawn; or the whole text. */
async function loaded(card) {
  if (hasTexts) {
    const box = reader(card.name, card.text);
    box.classList.toggle("short", !card.is_long);
    return box;
  }
  const attempt = async () => {
    const image = h("img", { src: pictureAddress(card.key, "large"), alt: card.name });
    await image.decode();
    return image;
  };
  // An image does not say why it failed, and a request does.
  return attempt().catch(() => persistently(() => request(pictureAddress(card.key, "large"))).then(attempt));
}

export function mount(root, parameters) {
  const { tags } = state;
  const single = parameters.get("picture");
  const task = oneAtATime(root);
  const [workChanged, marksChanged] = [changes(), changes()];
  let { key: upcoming = null, revisit = false } = single ? {} : recall("label", {});
  let picture = null;
  let choices = [];
  let shownCount = 0;
  let guessTurn = 0;
  let markTurn = 0;
  let ruling = null;

  const list = tagList(tags, answer);
  const stage = h("div", { class: "stage" });
  const fileName = h("span", { class: "file-name" });
  const outcome = h("div", { class: "outcome", role: "group", "aria-label": "What will be saved" });
  const hint = h("p", { class: "quiet small hint" });
  const textBox = () => stage.querySelector(".reader");
  const goToMarks = () => textBox() && showMarked(textBox());
  const toMarks = button(["Marked words", kbd("M")], goToMarks, { class: "plain to-marks", hidden: true });
  const saved = h("span", { class: "saved", role: "status" });

  function paint() {
    list.paint(choices);
    const chips = choices.map(
      (choice, index) =>
        choice.outcome !== "no" &&
        stepButton(tags[index].name + (choice.outcome === "unsure" ? "?" : ""), () => answer(index, "no"), {
          class: "chip",
          "data-state": choice.state,
          title: "Remove",
        }),
    );
    fill(outcome, chips.some(Boolean) ? chips : h("span", { class: "quiet" }, "No tags"));
    hint.textContent = choices.some((choice) => choice.guess !== null)
      ? "Dashed tags are only guesses."
      : "What you leave is saved as no.";
    undoButton.disabled = !canUndo("label");
    if (hasTexts && picture) markWords();
  }

  /** Marks the words that speak for the tags which the text would get. Labelling does not wait for that. */
  async function markWords() {
    const ids = choices.filter((choice) => choice.outcome === "yes").map((choice) => choice.tag);
    if (!marksChanged(shownCount, ids)) return;
    const [turn, box] = [++markTurn, textBox()];
    const found = ids.length ? await wholeText(picture.key, ids).catch(() => null) : null;
    if (turn !== markTurn) return;
    fill(box.firstChild, found ? words(found.parts, true) : box.textContent);
    toMarks.hidden = !box.querySelector("mark") || box.scrollHeight <= box.clientHeight;
  }

  /** The other guesses follow from what is ticked: by the rules at once, and by the label prior after a pause. */
  async function guessAgain() {
    const turn = ++guessTurn;
    const held = pause(HOLD_MILLISECONDS);
    const known = choices.filter((choice) => ["yes", "no"].includes(choice.answer)).map((choice) => choice.mark);
    const asked = ask("guesses", { body: { picture: picture.key, known } }).catch(() => null);
    const believe = (news, isWanted) => {
      // Once saving has begun, what is on the screen must stay what is saved.
      if (!news || turn !== guessTurn) return;
      for (const choice of choices) {
        const entry = news.entries[choice.tag] ?? UNANSWERED;
        if (isWanted(choice, entry)) choice.believe(entry);
      }
      paint();
    };
    ruling = asked.then((news) => believe(news, (choice, entry) => choice.ruled || entry.ruled));
    await Promise.all([ruling, held]);
    believe(await asked, () => true);
  }

  function answer(index, given) {
    if (!picture || root.ariaBusy === "true") return;
    choices[index].give(given);
    paint();
    guessAgain();
  }

  /** The picture and its tags change together, so nobody answers for one that is not on the screen. */
  async function show(card) {
    const image = await loaded(card);
    if (!root.isConnected) return;
    guessTurn++;
    picture = card;
    choices = tags.map((tag) => new Choice(card.key, tag.id, card.entries[tag.id] ?? UNANSWERED, ticks));
    if (!single) remember("label", { key: card.key, revisit });
    shownCount++;
    toMarks.hidden = true;
    fill(stage, image);
    fileName.textContent = titleOf(card);
    if (!stage.isConnected) fill(root, layout);
    list.reset();
    reportOvertaken(choices, nameOf);
    paint();
    if (choices.some((choice) => choice.isTicked)) guessAgain();
  }

  const showByKey = async (key) => show(await get(`pictures/${encodeURIComponent(key)}`));

  async function showNext() {
    const next = await get("next", { prefer: upcoming, revisit: revisit || null });
    upcoming = next.upcoming;
    if (upcoming && !hasTexts) new Image().src = pictureAddress(upcoming, "large");
    if (!next.picture) return showEnd(next);
    return show(next.picture).catch((failure) => {
      // The server now knows that this one is missing or broken, and does not offer it while that lasts.
      if (failure.status !== 404) throw failure;
      say(failure.message);
      return showNext();
    });
  }

  /** Takes up the picture that this tab was at, if it has ticks. Otherwise it comes only if it is still wanted. */
  function resume() {
    if (!ticks.all.some((tick) => tick.picture === upcoming)) return showNext();
    return showByKey(upcoming).catch(showNext);
  }

  function showEnd({ skipped, unreadable }) {
    picture = null;
    const again = task(() => {
      revisit = true;
      return showNext();
    });
    const reasons = [
      skipped > 0 && `You skipped ${count(skipped, noun)}.`,
      unreadable > 0 && `${count(unreadable, noun)} cannot be read. Any that come back are shown here.`,
    ].filter(Boolean);
    fill(
      root,
      empty(
        unreadable ? "Nothing can be labelled now" : "Nothing is left to label",
        reasons.join(" ") || `Every ${noun} has its answers.`,
        skipped > 0 && button("Go through the skipped ones", again),
        canUndo("label") && button("Undo", takeBack),
        link("See how good the model is", "progress", { class: "button primary" }),
      ),
    );
  }

  async function finish(path, body, word) {
    const [key, name] = [picture.key, titleOf(picture)];
    const ticked = choices.filter((choice) => choice.isTicked).map((choice) => choice.tick);
    saved.textContent = "Saving…";
    try {
      await save(path, body, { screen: "label", picture: key, ticked });
    } catch (failure) {
      saved.textContent = "";
      if (failure.status === CONFLICT) {
        const mine = choices;
        await showByKey(key);
        failure.message += differences(mine, choices, nameOf);
      }
      throw failure;
    }
    if (path === "answers") ticks.replace(choices);
    saved.textContent = `${word} ${name}`;
    picture = null;
    if (!root.isConnected) return;
    if (single) leave();
    else await showNext();
  }

  const confirm = task(async () => {
    if (!picture) return;
    for (const choice of choices) choice.keepToWhatWasSeen();
    await ruling;
    guessTurn++;
    paint();
    await finish("answers", { kind: "label", marks: choices.map((choice) => choice.mark) }, "✓ Saved");
  });
  const skip = task(() => (single ? leave() : picture && finish("skip", { picture: picture.key }, "Skipped")));
  const takeBack = task(async () => {
    const current = picture?.key;
    const step = await undo("label").catch(async (failure) => {
      if (failure.status === CONFLICT) {
        [upcoming, saved.textContent] = [current, ""];
        ticks.replace(tags.map((tag) => ({ picture: failure.step.picture, tag: tag.id })));
        await showByKey(failure.step.picture);
        failure.message += " That answer is shown now.";
      }
      throw failure;
    });
    if (!step) return;
    [upcoming, saved.textContent] = [current, "Undone"];
    ticks.put(...step.ticked);
    await showByKey(step.picture);
  });

  /** Shows the evidence for the tag under the cursor, or else for the likeliest one that the picture would get. */
  function why() {
    if (!picture) return;
    const weight = (choice) => (choice.outcome === "yes" ? 1 : 0) + (choice.probability ?? 0);
    const likeliest = choices.reduce((best, choice) => (weight(choice) > weight(best) ? choice : best));
    enlarge(picture, (choices[list.cursor()] ?? likeliest).tag);
  }

  const undoButton = stepButton(["Undo", kbd("Z")], takeBack);
  const layout = [
    h("div", { class: "viewer" }, stage, h("div", { class: "caption" }, outcome, toMarks, fileName)),
    h(
      "div",
      { class: "panel" },
      h("div", { class: "title" }, hint, button(["Why?", kbd("W")], why, { class: "plain" })),
      list.elements,
      h(
        "div",
        { class: "commands" },
        undoButton,
        stepButton([single ? "Back" : "Skip", kbd("S")], skip),
        stepButton(["Confirm", kbd("↵")], confirm, { class: "primary" }),
      ),
      saved,
    ),
  ];

  task(() => (single ? showByKey(single) : resume()))();
  const textKeys = { m: goToMarks, PageDown: () => turnPage(textBox(), 1), PageUp: () => turnPage(textBox(), -1) };
  const isIdle = () => root.ariaBusy !== "true";
  return {
    keys: { ...list.keys, ...(hasTexts && textKeys), Enter: confirm, s: skip, z: takeBack, w: why },
    // Guesses do not shift under a person's hand. Only a picture that has none gets them from a new model.
    onFit: () =>
      picture && isIdle() && choices.every((choice) => choice.guess === null && !choice.answer) && guessAgain(),
    // There may be work again: pictures have come back, or another tab has undone something.
    onState: () =>
      !picture && !single && isIdle() && workChanged(state.missing, state.labeled, state.in_part) && task(showNext)(),
  };
}
