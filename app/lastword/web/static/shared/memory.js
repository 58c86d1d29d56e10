// Text that lasts as long as the tab, through reloads. Where storage is off or full, until one.

const kept = new Map();

export function recall(key) {
  try {
    return kept.get(key) ?? sessionStorage.getItem(`lastword:${key}`) ?? "";
  } catch {
    return "";
  }
}

export function remember(key, text) {
  kept.set(key, text);
  try {
    sessionStorage.removeItem(`lastword:${key}`);
    if (text) sessionStorage.setItem(`lastword:${key}`, text);
  } catch {
    // `kept` has it.
  }
}
