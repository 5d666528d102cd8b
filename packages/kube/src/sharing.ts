/**
 * Makes `value` use the parts of `like` that equal its own, and returns whether the two are equal. Objects of one kind
 * are mostly alike, and `JSON.parse` gives each a copy of everything.
 */
export function shareEqualParts(value: unknown, like: unknown): boolean {
  if (value === like) return true;
  if (!isContainer(value) || !isContainer(like) || Array.isArray(value) !== Array.isArray(like)) return false;
  const keys = Object.keys(value);
  let isEqual = keys.length === Object.keys(like).length;
  for (const key of keys) {
    // A trimmed object may contain a constant, which can be frozen. `Reflect.set` then leaves it as it is.
    if (Object.hasOwn(like, key) && shareEqualParts(value[key], like[key])) Reflect.set(value, key, like[key]);
    else isEqual = false;
  }
  return isEqual;
}

/** A `trim` may add such things as dates, whose keys do not tell whether two are equal. */
function isContainer(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  return Array.isArray(value) || Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) === null;
}
