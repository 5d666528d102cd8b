import { randomBytes } from 'node:crypto';
import type { Collection, Entry, Query, Write } from '@hawser/sdk/store';
import { digest } from '@hawser/sdk/util';
import type { Selector } from '../client.js';
import { microTime } from '../election.js';
import { type KubeObject, LEASES, type ObjectName, type Resource, type Stored } from '../resource.js';

/** A record in Kubernetes. Its value is its `spec`. A Lease has a fixed schema, so its value is in an annotation. */
export interface RecordObject extends KubeObject {
  spec?: object;
}

/** The sdk's collections, and those behind `Store.placements` and `Store.labels`. */
export type CollectionName = Collection | 'placements' | 'labels';

export type RecordQuery = Omit<Query, 'collection'> & { readonly collection: CollectionName };

const API = 'hawser.dev/v1alpha1';

// The custom resources are cluster-wide, so that processes in different namespaces cannot keep different ledgers.
export const RESOURCES: Readonly<Record<CollectionName, Resource<RecordObject>>> = {
  holds: { apiVersion: API, kind: 'VolumeHold', plural: 'volumeholds' },
  nodes: { apiVersion: API, kind: 'StorageNode', plural: 'storagenodes' },
  tasks: { apiVersion: API, kind: 'NodeTask', plural: 'nodetasks' },
  placements: { apiVersion: API, kind: 'VolumePlacement', plural: 'volumeplacements' },
  labels: { apiVersion: API, kind: 'VolumeLabelSet', plural: 'volumelabelsets' },
  heartbeats: LEASES,
};

const BACKEND = 'hawser.dev/backend';
const KEY = 'hawser.dev/key';
const VALUE = 'hawser.dev/value';
const NAMESPACE = 'hawser.dev/namespace';

/** Gets a random value with each write. The API server keeps the version if nothing changes, but a revision must change. */
const WRITE = 'hawser.dev/write';

const WORD = '[a-z0-9]([a-z0-9-]*[a-z0-9])?';
const SUBDOMAIN = new RegExp(`^${WORD}(\\.${WORD})*$`);
const HASHED = /(^|\.)h[0-9a-f]{32}$/;

/** Maps one back end's records to Kubernetes objects and back. Existing clusters depend on every name in it. */
export class RecordMapper {
  constructor(
    private readonly backend: string,
    private readonly namespace: string,
  ) {}

  nameOf(collection: CollectionName, key: string): ObjectName {
    return collection === 'heartbeats'
      ? { name: `hawser-${this.backend}.node.${nameFor(key)}`, namespace: this.namespace }
      : { name: `${this.backend}.${nameFor(key)}` };
  }

  leaseOf(name: string): Required<ObjectName> {
    return { name: `hawser-${this.backend}.leader.${nameFor(name)}`, namespace: this.namespace };
  }

  /** One record is selected by its name alone, so that it is still found when its labels have been edited. */
  selectorOf({ collection, key, tag }: RecordQuery): Selector {
    const labels = [key === undefined && `${BACKEND}=${this.backend}`, tag !== undefined && labelOf(tag)];
    return {
      namespace: collection === 'heartbeats' ? this.namespace : undefined,
      labelSelector: labels.filter(Boolean).join(','),
      fieldSelector: key === undefined ? undefined : `metadata.name=${this.nameOf(collection, key).name}`,
    };
  }

  objectOf(
    collection: CollectionName,
    { key, value, tags, expected }: Write,
  ): Required<Pick<RecordObject, 'metadata' | 'spec'>> {
    const isLease = collection === 'heartbeats';
    return {
      metadata: {
        ...this.nameOf(collection, key),
        ...(expected !== undefined && preconditionsOf(expected)),
        labels: { [BACKEND]: this.backend, ...Object.fromEntries(tags.map((tag) => [labelOf(tag), ''])) },
        annotations: {
          [KEY]: key,
          [WRITE]: randomBytes(6).toString('hex'),
          ...(collection === 'nodes' && { [NAMESPACE]: this.namespace }),
          ...(isLease && { [VALUE]: JSON.stringify(value) }),
        },
      },
      spec: isLease ? { holderIdentity: key, renewTime: microTime() } : value,
    };
  }

  /** The namespace in which a StorageNode's writer keeps its Leases, if it differs from this process's. */
  foreignNamespaceOf({ metadata }: Stored<RecordObject>): string | undefined {
    const namespace = metadata.annotations?.[NAMESPACE];
    return namespace === this.namespace ? undefined : namespace;
  }

  /**
   * Whether an object has the key of a record with another name. A node may create objects of its own, and a listing must
   * not take one of those for another node's.
   */
  isMisnamed(collection: CollectionName, { metadata }: Stored<RecordObject>): boolean {
    const key = metadata.annotations?.[KEY];
    return key !== undefined && this.nameOf(collection, key).name !== metadata.name;
  }

  entryOf(collection: CollectionName, object: Stored<RecordObject>, key = recordKeyOf(object)): Entry {
    const { labels, annotations } = object.metadata;
    const revision = revisionOf(object);
    if (collection === 'heartbeats') return { key, revision, value: parseJsonOrText(annotations?.[VALUE]) };
    // Without its label or key, a StorageNode is invisible to the leader. Report it as empty, so that its agent rewrites it.
    const hidden = collection === 'nodes' && (labels?.[BACKEND] !== this.backend || annotations?.[KEY] !== key);
    return { key, revision, value: hidden ? versionOnly(object.spec) : object.spec };
  }
}

/** With the UID, a write cannot change a newer object of the same name, or re-create a deleted Lease. */
export function revisionOf({ metadata }: Stored<RecordObject>): string {
  return `${metadata.uid}/${metadata.resourceVersion}`;
}

export function preconditionsOf(revision: string): { uid: string; resourceVersion: string } {
  const [uid, resourceVersion] = revision.split('/');
  // An empty precondition would be no precondition.
  return uid && resourceVersion ? { uid, resourceVersion } : { uid: 'none', resourceVersion: '1' };
}

export function recordKeyOf({ metadata }: Stored<RecordObject>): string {
  return metadata.annotations?.[KEY] ?? metadata.name;
}

/** The key itself where Kubernetes allows it, and otherwise a hint of it and its hash. No two keys share a name. */
function nameFor(key: string): string {
  if (key.length <= 200 && SUBDOMAIN.test(key) && !HASHED.test(key)) return key;
  const hint = key
    .toLowerCase()
    .slice(0, 60)
    .match(/[a-z0-9]+/g)
    ?.join('-');
  return `${hint ? `${hint}.` : ''}h${digest(key, 32)}`;
}

/** A label's name cannot begin or end with a hyphen, and a tag has no capitals. */
function labelOf(tag: string): string {
  return `tag.hawser.dev/${tag.replace(/^-|-$/g, 'X')}`;
}

function versionOnly(spec: object | undefined): object {
  return spec && 'version' in spec ? { version: spec.version } : {};
}

/** Text that is not JSON is passed on as it is, for the record's reader to refuse. */
function parseJsonOrText(text = ''): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
