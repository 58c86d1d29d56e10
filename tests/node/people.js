// The two people of a script: its user, and staff who decide elsewhere.
const plainFetch = fetch;

export function signIn(token) {
  globalThis.fetch = (url, init) => {
    const headers = new Headers(init?.headers);
    if (token) headers.set("authorization", `Bearer ${token}`);
    return plainFetch(url, { ...init, headers });
  };
}

// Approves the latest call in the queue, and waits for the end of the turn unless it `runsOn`.
export async function approve(url, id, { token, runsOn, ...decision }) {
  const headers = { authorization: `Bearer ${token}` };
  const { approvals } = await (await plainFetch(`${url}/api/approvals`, { headers })).json();
  const body = JSON.stringify({ approved: true, ...decision });
  await plainFetch(`${url}/api/approvals/${approvals.at(-1).id}`, { method: "POST", headers, body });
  while (!runsOn && (await (await fetch(`${url}/api/sessions/${id}`)).json()).running);
}
