// Calls to the server. The session's secret is in localStorage, which all tabs share.
const SECRET = "rota-session";
const PATIENCE_S = 5;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const session = () => localStorage.getItem(SECRET);

/** The server's clock less the browser's, in seconds. */
export let skewS = 0;

async function send(method, path, { body, signal, patienceS = PATIENCE_S, secret = session() } = {}) {
  const deadline = patienceS < Infinity && AbortSignal.timeout(1000 * patienceS);
  const response = await fetch(path, {
    method,
    signal: AbortSignal.any([signal, deadline].filter(Boolean)),
    headers: secret ? { Authorization: `Bearer ${secret}` } : {},
    body: body && JSON.stringify(body),
  });
  if (!response.ok) {
    const { error } = await response.json();
    throw typeof error === "string" ? new Refusal(response.status, error) : new Error("the answer is not rota's");
  }
  return response;
}

export const queryString = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0));

export const get = async (path, query = {}, options = {}) =>
  (await send("GET", `${path}?${queryString(query)}`, options)).json();

/** Who the viewer is. If the answer proves the clock wrong, it is set to the earliest that may be right, so as not to go back later. */
export async function whoAmI() {
  const sent = Date.now() / 1000;
  const info = await get("/v1/info");
  const [least, most] = [info.now - Date.now() / 1000, info.now - sent];
  if (skewS < least || skewS > most) skewS = least;
  return info;
}

export const post = (path, query = {}) => send("POST", `${path}?${queryString(query)}`);

/** A plain link would not carry the session, so the file is fetched and then handed over. */
export async function download(path, query, name) {
  const file = await (await send("GET", `${path}?${queryString(query)}`, { patienceS: Infinity })).blob();
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export async function signIn(code) {
  const { secret } = await (await send("POST", "/ui/sign-in", { body: { code } })).json();
  if (session()) signOut();
  localStorage.setItem(SECRET, secret);
}

/** The browser forgets the session at once. It resolves to whether the server could be told too. */
export function signOut() {
  const secret = session();
  localStorage.removeItem(SECRET);
  return send("POST", "/ui/sign-out", { secret }).then(
    () => true,
    (error) => error.status === 401,
  );
}
