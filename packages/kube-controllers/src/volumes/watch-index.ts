import type { KubeObject, Stored, Watch } from '@hawser/kube';

/** Finds a watch's objects by something other than their names, without a search. `keyOf` leaves one out with `undefined`. */
export function indexWatch<T extends KubeObject>(
  watch: Pick<Watch<T>, 'list' | 'onChange'>,
  keyOf: (object: Stored<T>) => string | undefined,
): (key: string) => readonly Stored<T>[] {
  const index = new Map<string, readonly Stored<T>[]>();
  const find = (key: string): readonly Stored<T>[] => index.get(key) ?? [];
  const update = (object: Stored<T> | undefined, previous?: Stored<T>): void => {
    const [from, to] = [previous && keyOf(previous), object && keyOf(object)];
    if (from !== undefined) {
      const rest = find(from).filter((other) => other !== previous);
      if (rest.length > 0) index.set(from, rest);
      else index.delete(from);
    }
    // Unlike spreading, `concat` reserves no room to grow.
    if (object && to !== undefined) index.set(to, find(to).concat([object]));
  };
  for (const object of watch.list()) update(object);
  watch.onChange((_name, object, previous) => update(object, previous));
  return find;
}
