import { Conflict, keyOf } from '@hawser/kube';
import { AlreadyExists, NotFound } from '@hawser/sdk';

const isMap = (value) => typeof value === 'object' && value !== null && !Array.isArray(value);

function merged(target, patch) {
  if (!isMap(patch)) return patch;
  const result = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    else if (value !== undefined) result[key] = merged(result[key], value);
  }
  return result;
}

/** The engine's `nodes`, for a cluster whose agents never change. */
export const fakeNodes = (nodes) => ({
  list: async () => nodes,
  get: async (name) => nodes.find((node) => node.name === name),
});

/** An in-memory KubeClient. It puts a reconciler in states that a real cluster passes through too fast to test. */
export function fakeCluster() {
  const objects = new Map();
  let revision = 0;
  const key = ({ kind }, name) => `${kind} ${keyOf(name)}`;
  const read = (resource, name) => objects.get(key(resource, name));
  const put = (resource, object) => {
    const metadata = { uid: `uid-${++revision}`, generation: 1, ...object.metadata, resourceVersion: `${revision}` };
    objects.set(key(resource, metadata), { ...object, apiVersion: resource.apiVersion, kind: resource.kind, metadata });
    return read(resource, metadata);
  };
  const all = ({ kind }) => [...objects.values()].filter((object) => object.kind === kind);
  const change = (resource, name, patch) => {
    const now = read(resource, name);
    if (!now) throw new NotFound(key(resource, name));
    if ((patch.metadata?.resourceVersion ?? now.metadata.resourceVersion) !== now.metadata.resourceVersion)
      throw new Conflict(key(resource, name));
    return put(resource, merged(now, patch));
  };
  const client = {
    get: async (resource, name) => read(resource, name),
    list: async (resource, _selector, _signal, filter = () => true) => all(resource).filter(filter),
    create: async (resource, object) => {
      if (read(resource, object.metadata)) throw new AlreadyExists(key(resource, object.metadata));
      return put(resource, object);
    },
    apply: async (resource, object) => {
      const now = read(resource, object.metadata);
      const changed = JSON.stringify(now?.spec) !== JSON.stringify(object.spec);
      const generation = (now?.metadata.generation ?? 0) + Number(changed);
      return put(resource, { ...now, ...object, metadata: { ...object.metadata, generation } });
    },
    patch: async (resource, name, patch) => change(resource, name, patch),
    patchStatus: async (resource, name, patch) => change(resource, name, patch),
    delete: async (resource, name) => objects.delete(key(resource, name)),
  };
  return { client, read, put, all, change };
}
