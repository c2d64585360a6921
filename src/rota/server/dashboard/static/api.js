const SECRET = "rota-session";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(method, path, { body, signal } = {}) {
  const secret = localStorage.getItem(SECRET);
  const response = await fetch(path, {
    method,
    signal,
    headers: secret ? { Authorization: `Bearer ${secret}` } : {},
    body: body && JSON.stringify(body),
  });
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

export const queryString = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0));

export const get = (path, query = {}, signal) =>
  call("GET", `${path}?${queryString(query)}`, { signal });

export const post = (path) => call("POST", path);

export async function signIn(code) {
  const { secret } = await call("POST", "/ui/sign-in", { body: { code } });
  localStorage.setItem(SECRET, secret);
}

export async function signOut() {
  await post("/ui/sign-out").finally(() => localStorage.removeItem(SECRET));
}
