// Talking to the server. Every request carries the token from the page's own address.

import { projectId } from "./memory.js";

const RETRY_MILLISECONDS = 500;
const TIMEOUT_MILLISECONDS = 10_000;
export const NO_ANSWER = 0;
export const CONFLICT = 409;
const OLD_TOKEN = 403;
// The server or the folder is away, or a tunnel on the way is down.
const PASSING = [NO_ANSWER, OLD_TOKEN, 502, 503, 504];

let token = new URLSearchParams(location.search).get("token");

// The server has a new token after a restart. The tab that opens its address hands that to those left open.
const tabs = new BroadcastChannel(projectId);
tabs.onmessage = ({ data }) => {
  token = data;
  history.replaceState(history.state, "", `?${new URLSearchParams({ token })}${location.hash}`);
};
tabs.postMessage(token);

/** `status` is the HTTP status, or NO_ANSWER. */
export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The address of a resource, without the parameters that are null or undefined. */
export function address(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return `${path}?${new URLSearchParams([...given, ["token", token]])}`;
}

export const pictureAddress = (key, size) => address(`/pictures/${key}`, { size });

/** Makes one attempt, and gives the whole reply as a Blob. With a `body` it is a POST. `slow` work has no time limit. */
export async function request(url, { body, slow = false } = {}) {
  const sending = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const signal = slow ? null : AbortSignal.timeout(TIMEOUT_MILLISECONDS);
  let response, reply;
  try {
    response = await fetch(url, { ...sending, signal });
    reply = await response.blob();
  } catch {
    throw new Failure("The server does not answer.", NO_ANSWER);
  }
  if (response.ok) return reply;
  const isOurs = reply.type.startsWith("application/json");
  throw new Failure(isOurs ? JSON.parse(await reply.text()).error : response.statusText, response.status);
}

/** Makes one attempt at a path of the API. */
export const ask = async (path, { parameters, ...options } = {}) =>
  JSON.parse(await (await request(address(`/api/${path}`, parameters), options)).text());

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Repeats an attempt for as long as the server or the folder is away. The frame says meanwhile which it is. */
export async function persistently(attempt) {
  for (;;) {
    try {
      return await attempt();
    } catch (failure) {
      if (!PASSING.includes(failure.status)) throw failure;
    }
    await pause(RETRY_MILLISECONDS);
  }
}

export const get = (path, parameters, options) => persistently(() => ask(path, { parameters, ...options }));
