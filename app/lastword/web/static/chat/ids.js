/** `randomUUID` is missing on plain HTTP. */
export function newId(prefix) {
  const bytes = [...crypto.getRandomValues(new Uint8Array(12))];
  return `${prefix}_${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
