/** The folder at the top of a share in which Hawser keeps its records. */
export const RECORDS = '.hawser';

export function partsOf(path: string): string[] {
  return path.split('/').filter((part) => part !== '' && part !== '.');
}

/** Whether two folders are the same, or one is inside the other. Some servers ignore letter case, so this does too. */
export function overlap(one: string, other: string): boolean {
  const [a, b] = [`${one.toLowerCase()}/`, `${other.toLowerCase()}/`];
  return a.startsWith(b) || b.startsWith(a);
}
