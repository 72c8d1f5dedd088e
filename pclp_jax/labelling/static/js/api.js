// Talking to the server. Every request carries the token from the page's own address.

const token = new URLSearchParams(location.search).get("token");

/** `status` is the HTTP status, or 0 if the server did not answer. */
export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const CONFLICT = 409;

/** The address of a resource, without the parameters that are null or undefined. */
export function address(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return `${path}?${new URLSearchParams([...given, ["token", token]])}`;
}

export const pictureAddress = (key, size) => address(`/pictures/${key}`, { size });

export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Failure("The server does not answer. Start “pclp label” again and open the address that it prints.", 0);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: response.statusText }));
  throw new Failure(body.error, response.status);
}

export const get = async (path, parameters) => (await request(address(`/api/${path}`, parameters))).json();

export async function post(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(address(`/api/${path}`), options)).json();
}
