import { MAX_REF_LENGTH, type Ref } from '../../contracts/volume-manager.js';
import { digest } from '../../util/digest.js';
import { HawserError } from '../../errors.js';

/** What a handle says. Format 1 is `hv1:BACKEND:HOME:REF` for a volume, and `hs1:…` for a snapshot. */
export interface Address {
  readonly kind: 'volume' | 'snapshot';
  readonly backend: string;
  /** A hash of the node that it was made on. Empty with a `cluster`-scope back end. */
  readonly home: string;
  readonly ref: Ref;
}

const HANDLE = /^h([vs])1:([a-z0-9-]{1,20}):([0-9a-f]{8})?:(.+)$/;
const REF_PART = /^\w[\w.:@+=,~-]*$/;

export function formatHandle({ kind, backend, home, ref }: Address): string {
  if (!fitsHandle(ref)) {
    throw new HawserError(
      'Internal',
      `The back end ${backend} made the ref "${ref}", which cannot go into a handle. A ref has up to ` +
        `${MAX_REF_LENGTH} plain characters; use shorter names for pools and prefixes.`,
    );
  }
  return `h${kind.charAt(0)}1:${backend}:${home}:${ref}`;
}

/** Returns `undefined` for any text that Hawser would not have made. */
export function parseHandle(handle: string): Address | undefined {
  const [, kind, backend, home = '', ref] = HANDLE.exec(handle) ?? [];
  if (backend === undefined || ref === undefined || !fitsHandle(ref)) return undefined;
  return { kind: kind === 'v' ? 'volume' : 'snapshot', backend, home, ref };
}

/** Whether a text is meant as a handle, of whichever version, and so never names a static volume. */
export function looksLikeHandle(text: string): boolean {
  return /^h[vs]\d+:/.test(text);
}

/** Whether a text can go into a handle as a ref. A back end with long names asks before it makes a volume. */
export function fitsHandle(ref: string): boolean {
  return ref.length <= MAX_REF_LENGTH && isPlainRef(ref);
}

export function isPlainRef(ref: string): boolean {
  return ref.split('/').every((part) => REF_PART.test(part));
}

/** A hash, because a node's name can be twice as long as a handle. */
export function homeOf(node: string): string {
  return digest(node, 8);
}

/** A group of snapshots is `hg1:BACKEND::ID`, where the id is a hash of its name. */
export function groupHandle(backend: string, id: string): string {
  return `hg1:${backend}::${id}`;
}
