// Label: one large picture and all of its tags. With ?picture=KEY it edits that one, and then goes back.

import { canUndo, oneAtATime, save, say, undo } from "./actions.js";
import { CONFLICT, get, pictureAddress, post, request } from "./api.js";
import { Choice } from "./choice.js";
import { button, count, empty, fill, h, kbd, link } from "./dom.js";
import { go, state } from "./state.js";
import { tagList } from "./tag_list.js";

const UNANSWERED = { value: null, unsure: false, probability: null, guess: false };
const SHORTCUTS = [
  ["1–9", "flip a tag"],
  ["↑ ↓", "move"],
  ["Y", "yes"],
  ["N", "no"],
  ["U", "unsure"],
];

const leave = () => (history.length > 1 ? history.back() : go("browse"));

export function mount(root, parameters) {
  const { tags } = state;
  const single = parameters.get("picture");
  const task = oneAtATime(root);
  let picture = null;
  let choices = [];
  let upcoming = null;
  let revisit = false;
  let guessTurn = 0;

  const list = tagList(tags, answer);
  const stage = h("div", { class: "stage" });
  const fileName = h("span", { class: "file-name" });
  const outcome = h("div", { class: "outcome", "aria-label": "What will be saved" });
  const hint = h("p", { class: "quiet small hint" });
  const saved = h("span", { class: "saved", role: "status" });

  function paint() {
    list.paint(choices);
    const chips = choices.map(
      (choice, index) =>
        choice.outcome !== "no" &&
        button(tags[index].name + (choice.outcome === "unsure" ? "?" : ""), () => answer(index, "no"), {
          class: "chip",
          "data-state": choice.state,
          title: "Remove",
        }),
    );
    fill(outcome, chips.some(Boolean) ? chips : h("span", { class: "quiet" }, "No tags"));
    const hasModel = choices.some((choice) => choice.probability != null);
    hint.textContent = hasModel
      ? "Dashed tags are guesses until you confirm."
      : "Tick what you see. The rest are saved as no.";
    undoButton.disabled = !canUndo("label");
  }

  /** The other guesses follow from what is ticked, through the label prior. */
  async function guessAgain() {
    const turn = ++guessTurn;
    const known = choices.filter((choice) => ["yes", "no"].includes(choice.answer)).map((choice) => choice.mark);
    const news = await post("guesses", { picture: picture.key, known }).catch(() => null);
    // Once saving has begun, what is on the screen must stay what is saved.
    if (!news || turn !== guessTurn) return;
    for (const choice of choices) choice.believe(news.entries[choice.tag] ?? UNANSWERED);
    paint();
  }

  function answer(index, given) {
    if (!picture || root.ariaBusy === "true") return;
    choices[index].answer = given ?? choices[index].flipped;
    paint();
    guessAgain();
  }

  /** The picture and its tags change together, so nobody answers for one that is not on the screen. */
  async function show(card, answers) {
    const image = h("img", { src: pictureAddress(card.key, "large"), alt: card.name });
    await image.decode().catch(() => request(image.src));
    guessTurn++;
    picture = card;
    choices = tags.map((tag) => new Choice(card.key, tag.id, card.entries[tag.id] ?? UNANSWERED));
    for (const choice of choices) if (answers) choice.answer = answers[choice.tag] ?? null;
    fill(stage, image);
    fileName.textContent = fileName.title = card.name;
    if (!stage.isConnected) fill(root, layout);
    list.reset();
    paint();
    if (answers) guessAgain();
  }

  async function showNext() {
    const next = await get("next", { prefer: upcoming, revisit: revisit || null });
    upcoming = next.upcoming;
    if (upcoming) new Image().src = pictureAddress(upcoming, "large");
    if (!next.picture) return showEnd(next.skipped);
    return show(next.picture).catch((failure) => {
      // The server now knows that this one is missing or broken, and does not offer it again.
      if (failure.status !== 404) throw failure;
      say(failure.message);
      return showNext();
    });
  }

  function showEnd(skipped) {
    picture = null;
    const again = task(() => {
      revisit = true;
      return showNext();
    });
    fill(
      root,
      empty(
        "Nothing is left to label",
        skipped ? `You skipped ${count(skipped, "picture")}.` : "Every picture has its answers.",
        skipped > 0 && button("Go through the skipped ones", again),
        canUndo("label") && button("Undo", takeBack),
        link("See how good the model is", "progress", { class: "button primary" }),
      ),
    );
  }

  async function finish(path, body, word) {
    guessTurn++;
    const answers = Object.fromEntries(choices.map((choice) => [choice.tag, choice.answer]));
    try {
      await save(path, body, { screen: "label", picture: picture.key, answers });
    } catch (failure) {
      if (failure.status === CONFLICT) await show(await get(`pictures/${picture.key}`));
      throw failure;
    }
    saved.textContent = `${word} ${picture.name}`;
    if (single) leave();
    else await showNext();
  }

  const confirm = task(
    () => picture && finish("answers", { kind: "label", marks: choices.map((choice) => choice.mark) }, "✓ Saved"),
  );
  const skip = task(() => (single ? leave() : picture && finish("skip", { picture: picture.key }, "Skipped")));
  const takeBack = task(async () => {
    const step = await undo("label");
    if (!step) return;
    saved.textContent = "Undone";
    upcoming = picture?.key;
    await show(await get(`pictures/${step.picture}`), step.answers);
  });

  const undoButton = button(["Undo", kbd("Z")], takeBack);
  const layout = [
    h("div", { class: "viewer" }, stage, h("div", { class: "caption" }, outcome, fileName)),
    h(
      "div",
      { class: "panel" },
      hint,
      list.elements,
      h(
        "div",
        { class: "commands" },
        undoButton,
        button([single ? "Back" : "Skip", kbd("S")], skip),
        button(["Confirm", kbd("↵")], confirm, { class: "primary" }),
      ),
      h(
        "p",
        { class: "shortcuts" },
        SHORTCUTS.map(([key, meaning]) => h("span", {}, kbd(key), meaning)),
      ),
      saved,
    ),
  ];

  task(async () => (single ? show(await get(`pictures/${encodeURIComponent(single)}`)) : showNext()))();
  return {
    keys: { ...list.keys, Enter: confirm, s: skip, z: takeBack },
    // Guesses do not shift under a person's hand. Only a picture that has none gets them from a new model.
    onFit: () =>
      picture &&
      root.ariaBusy !== "true" &&
      choices.every((choice) => choice.probability == null && !choice.answer) &&
      guessAgain(),
  };
}
