// Computes an object's placement group as Ceph does: Bob Jenkins's lookup2 hash of its name, folded to the number of
// groups. librados's C interface has no call for this.
import { setImmediate } from 'node:timers/promises';

/** To the right, or to the left where negative. */
const SHIFTS = [13, -8, 13, 12, -16, 5, 3, -10, 15];

/** A few milliseconds of work. */
const NAMES_PER_TURN = 1000;

type State = [number, number, number];

function mix(state: State): State {
  return SHIFTS.reduce<State>(
    ([a, b, c], shift) => [b, c, (a - b - c) ^ (shift > 0 ? c >>> shift : c << -shift)],
    state,
  );
}

function hash(bytes: Buffer): number {
  const padded = Buffer.concat([bytes, Buffer.alloc(12)]);
  let [a, b, c] = [0x9e3779b9, 0x9e3779b9, 0];
  for (let at = 0; at <= bytes.length; at += 12) {
    const third = padded.readUInt32LE(at + 8);
    const isLast = bytes.length - at < 12;
    [a, b, c] = mix([
      a + padded.readUInt32LE(at),
      b + padded.readUInt32LE(at + 4),
      c + (isLast ? (third << 8) + bytes.length : third),
    ]);
  }
  return c >>> 0;
}

export function placementGroupOf(namespace: string, object: string, groups: number): number {
  const hashed = hash(Buffer.from(namespace === '' ? object : `${namespace}\x1f${object}`));
  const mask = 2 ** Math.ceil(Math.log2(groups)) - 1;
  return (hashed & mask) < groups ? hashed & mask : hashed & (mask >> 1);
}

/** One object's name for each of a pool's placement groups. */
export async function namesInEveryGroup(namespace: string, groups: number): Promise<string[]> {
  const names = new Map<number, string>();
  for (let n = 0; names.size < groups; n += 1) {
    if (n % NAMES_PER_TURN === 0) await setImmediate();
    const name = `hawser.fence.${n}`;
    names.set(placementGroupOf(namespace, name, groups), name);
  }
  return [...names.values()];
}
