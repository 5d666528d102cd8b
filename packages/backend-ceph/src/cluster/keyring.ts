/** A section's heading, or an option. A comment starts with `#` or `;`, and a value may be in quotes. */
const LINE = /^\s*(?:\[\s*(?<section>[^\]]*?)\s*\]|key\s*=\s*["']?(?<key>[^\s"'#;]*))/;

export function isKeyring(text: string): boolean {
  return /^\s*\[/m.test(text);
}

/** Finds a user's key in a keyring, which has the syntax of a ceph.conf. Of two, the later one counts. */
export function keyInKeyring(keyring: string, user: string): string | undefined {
  let [inSection, found]: [boolean, string | undefined] = [false, undefined];
  for (const line of keyring.replace(/\\\r?\n/g, '').split(/[\r\n]+/)) {
    const { section, key } = LINE.exec(line)?.groups ?? {};
    if (section !== undefined) inSection = section === `client.${user}`;
    else if (inSection) found = key ?? found;
  }
  return found;
}

/**
 * A key is base64 of its type, its time, and its length-prefixed secret. Ceph also takes one that is wrapped, or in the
 * alphabet for URLs. Returns `undefined` for anything else, which Ceph's tools would print.
 */
export function normalKey(text: string): string | undefined {
  const compact = text.replace(/\s+/g, '');
  const bytes = Buffer.from(compact, 'base64');
  const wellFormed = /^[\w+/-]+={0,2}$/.test(compact) && bytes.length > 12;
  return wellFormed && bytes.readUInt16LE(10) === bytes.length - 12 ? bytes.toString('base64') : undefined;
}
