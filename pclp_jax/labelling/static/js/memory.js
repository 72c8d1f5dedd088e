// What this tab remembers of a project: its places, its ticks and what was typed. It outlasts a reload and a restart.

export const projectId = document.documentElement.dataset.project;

export const recall = (name, otherwise = null) =>
  JSON.parse(sessionStorage.getItem(`${projectId} ${name}`)) ?? otherwise;

export const remember = (name, value) => sessionStorage.setItem(`${projectId} ${name}`, JSON.stringify(value ?? null));

/** Makes a text field keep what is typed into it. `forget` empties it. */
export function keepText(field, name) {
  field.value = recall(name, "");
  field.addEventListener("input", () => remember(name, field.value));
  return {
    forget() {
      field.value = "";
      remember(name, "");
    },
  };
}
