import { createInterface } from 'node:readline';
import { InvalidArgument, NotFound, type z } from '@hawser/sdk';
import { DELETION, METADATA_PAGE, OBJECT, PAGE, VERSION, checkResponse } from './responses.js';
import { Connection, type Request } from './connection.js';
import { Expired } from './errors.js';
import { type ClusterConfig, findCluster } from './kubeconfig.js';
import { type KubeObject, type MergePatch, type ObjectName, type Resource, type Stored, keyOf } from './resource.js';

/** Where the cluster is. */
export interface ConnectOptions {
  /** A file. By default: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account. */
  readonly kubeconfig?: string;
}

/** Narrows a list or a watch. Without a namespace it spans them all. */
export interface Selector {
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
}

/** @internal */
export interface Listing extends Selector {
  /** The objects come without their spec and status. */
  readonly metadataOnly?: boolean;
}

/** What must still be true of an object for it to be deleted. */
export interface Preconditions {
  readonly uid?: string;
  readonly resourceVersion?: string;
}

/** @internal */
export type WatchEvent<T extends KubeObject> =
  | { readonly type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK'; readonly object: Stored<T> }
  | { readonly type: 'ERROR'; readonly object: { readonly code: number } };

interface Page<T extends KubeObject> {
  readonly items: Stored<T>[];
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
}

type EmptyPage = Omit<Page<KubeObject>, 'items'> & { readonly items: null };

const PAGE_SIZE = '500';
const METADATA = 'application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata';
const MERGE_PATCH = 'application/merge-patch+json';

/** Reads the cluster's address and credentials. Nothing is sent until the first request. */
export async function connectKube(options: ConnectOptions = {}): Promise<KubeClient> {
  return new KubeClient(await findCluster(options.kubeconfig));
}

/**
 * Requests for objects of any kind, as plain JSON. Each request ends within 10 s, or when its signal aborts. Failures
 * are `Conflict`, or the sdk's `NotFound`, `AlreadyExists`, `PermissionDenied`, `InvalidArgument`, `Unavailable`, and
 * `Refused` for a kind that the cluster does not know.
 */
export class KubeClient {
  /** The namespace of this pod, or of the kubeconfig's context. No request assumes it. */
  readonly namespace: string;
  private readonly connection: Connection;

  /** @internal */
  constructor({ config, server, namespace }: ClusterConfig) {
    this.namespace = namespace;
    this.connection = new Connection(config, server);
  }

  /** Reads from the API server, never from a cache. Returns `undefined` if there is no such object. */
  get<T extends KubeObject>(
    resource: Resource<T>,
    name: ObjectName,
    signal: AbortSignal,
  ): Promise<Stored<T> | undefined> {
    return this.send<Stored<T>>({ method: 'GET', ...target('read', resource, name) }, signal).catch(unlessMissing);
  }

  /** Every match as of one moment, fetched a page at a time. What `filter` rejects is dropped with its page. */
  async list<T extends KubeObject>(
    resource: Resource<T>,
    selector: Selector,
    signal: AbortSignal,
    filter: (object: Stored<T>) => boolean = () => true,
  ): Promise<Stored<T>[]> {
    const items: Stored<T>[] = [];
    for await (const page of this.pages(resource, selector, signal)) items.push(...page.items.filter(filter));
    return items;
  }

  /** Throws `AlreadyExists` if the name is taken. */
  create<T extends KubeObject>(resource: Resource<T>, object: NoInfer<T>, signal: AbortSignal): Promise<Stored<T>> {
    const action = `create ${resource.kind} ${object.metadata?.name ?? object.metadata?.generateName ?? ''}`;
    const path = pathOf(resource, object.metadata?.namespace);
    return this.send({ method: 'POST', action, path, body: typed(resource, object) }, signal);
  }

  /** Throws `Conflict` unless the object still has the `resourceVersion` given in its metadata. */
  replace<T extends KubeObject>(resource: Resource<T>, object: NoInfer<T>, signal: AbortSignal): Promise<Stored<T>> {
    const body = typed(resource, object);
    return this.send({ method: 'PUT', ...target('replace', resource, nameOf(object)), body }, signal);
  }

  /** Changes some fields. Lists are replaced whole. */
  patch<T extends KubeObject>(
    resource: Resource<T>,
    name: ObjectName,
    body: NoInfer<MergePatch<T>> & object,
    signal: AbortSignal,
  ): Promise<Stored<T>> {
    return this.send({ method: 'PATCH', ...target('patch', resource, name), body, contentType: MERGE_PATCH }, signal);
  }

  /** Like `patch`, on the status subresource: give it `{ status: … }`. */
  patchStatus<T extends KubeObject>(
    resource: Resource<T>,
    name: ObjectName,
    body: NoInfer<MergePatch<T>> & object,
    signal: AbortSignal,
  ): Promise<Stored<T>> {
    const { action, path } = target('set the status of', resource, name);
    return this.send({ method: 'PATCH', action, path: `${path}/status`, body, contentType: MERGE_PATCH }, signal);
  }

  /** Server-side apply: creates the object, or takes over the given fields and drops those that it gave before. */
  apply<T extends KubeObject>(
    resource: Resource<T>,
    object: NoInfer<T>,
    signal: AbortSignal,
    fieldManager = 'hawser',
  ): Promise<Stored<T>> {
    const how = { query: { fieldManager, force: 'true' }, contentType: 'application/apply-patch+yaml' };
    const body = typed(resource, object);
    return this.send({ method: 'PATCH', ...target('apply', resource, nameOf(object)), ...how, body }, signal);
  }

  /**
   * Returns `false` if the object was gone already. Throws `Conflict` if it has another `uid` or `resourceVersion`
   * than one given with its name. Its dependents are collected in the background.
   */
  async delete(
    resource: Resource<KubeObject>,
    name: ObjectName & Preconditions,
    signal: AbortSignal,
    options: { readonly gracePeriodSeconds?: number } = {},
  ): Promise<boolean> {
    const preconditions = { uid: name.uid, resourceVersion: name.resourceVersion };
    const body = { ...options, preconditions, propagationPolicy: 'Background' };
    const sent = this.send<object>({ method: 'DELETE', ...target('delete', resource, name), body }, signal, DELETION);
    return (await sent.catch(unlessMissing)) !== undefined;
  }

  /**
   * Deletes a pod, unless a disruption budget forbids that, which is `Unavailable`. Returns `false` if the pod was gone
   * already. Throws `Conflict` if it has another `uid` than one given with its name.
   */
  async evict(
    pod: ObjectName & Pick<Preconditions, 'uid'>,
    signal: AbortSignal,
    options: { readonly dryRun?: boolean } = {},
  ): Promise<boolean> {
    const { name, namespace, uid } = pod;
    const { action, path } = target('evict', { apiVersion: 'v1', kind: 'Pod', plural: 'pods' }, pod);
    const deleteOptions = { preconditions: { uid }, dryRun: options.dryRun ? ['All'] : undefined };
    const body = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name, namespace }, deleteOptions };
    const call = { method: 'POST', action, path: `${path}/eviction`, body, neverRepeat: true } as const;
    return (await this.send<object>(call, signal, DELETION).catch(unlessMissing)) !== undefined;
  }

  /** The API server's release, such as `v1.34.3`. */
  async version(signal: AbortSignal): Promise<string> {
    const call = { method: 'GET', action: 'tell its version', path: '/version' } as const;
    return (await this.send<{ gitVersion: string }>(call, signal, VERSION)).gitVersion;
  }

  /** Ends its connections. */
  close(): void {
    this.connection.close();
  }

  /** @internal */
  async *pages<T extends KubeObject>(
    resource: Resource<T>,
    { namespace, labelSelector, fieldSelector, metadataOnly }: Listing,
    signal: AbortSignal,
  ): AsyncGenerator<Page<T>> {
    const call = { method: 'GET', action: `list ${resource.plural}`, path: pathOf(resource, namespace) } as const;
    const [accept, shape] = metadataOnly ? [`${METADATA}List`, METADATA_PAGE] : [undefined, PAGE];
    let next: string | undefined;
    do {
      const query = { labelSelector, fieldSelector, limit: PAGE_SIZE, continue: next };
      const page = await this.send<Page<T> | EmptyPage>({ ...call, accept, query }, signal, shape);
      const items = page.items ?? [];
      // Built-in kinds leave these out of a list's items.
      for (const item of items) Object.assign(item, { apiVersion: resource.apiVersion, kind: resource.kind });
      yield { items, metadata: page.metadata };
      next = page.metadata.continue;
    } while (next);
  }

  /**
   * One watch request, which the server is asked to end after `seconds`. If it is still open soon after, the connection
   * is dead.
   * @internal
   */
  stream<T extends KubeObject>(
    resource: Resource<T>,
    { namespace, labelSelector, fieldSelector, metadataOnly }: Listing,
    { resourceVersion, seconds }: { readonly resourceVersion: string; readonly seconds: number },
    report: (event: Exclude<WatchEvent<T>, { type: 'ERROR' }>) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const how = { watch: 'true', allowWatchBookmarks: 'true', timeoutSeconds: String(seconds) };
    const query = { labelSelector, fieldSelector, resourceVersion, ...how };
    const call: Request = {
      method: 'GET',
      action: `watch ${resource.plural}`,
      path: pathOf(resource, namespace),
      query,
      accept: metadataOnly ? METADATA : undefined,
    };
    return this.connection.exchange(call, seconds * 1250 + 1000, signal, async (input) => {
      try {
        for await (const line of createInterface({ input })) {
          const event = JSON.parse(line) as WatchEvent<T>;
          if (event.type === 'ERROR') throw new Expired(`The watch ended with status ${event.object.code}.`);
          report(event);
        }
      } finally {
        if (!input.complete) input.destroy();
      }
    });
  }

  /** The API server checks objects against their kind's schema, so a response of the right shape can be cast. */
  private async send<T>(call: Request, signal: AbortSignal, shape: z.ZodType = OBJECT): Promise<T> {
    const response = await this.connection.send(call, signal);
    checkResponse(call.action, shape, response);
    return response as T;
  }
}

function pathOf({ apiVersion, plural }: Resource<KubeObject>, namespace: string | undefined): string {
  const root = apiVersion.includes('/') ? 'apis' : 'api';
  return `/${root}/${apiVersion}${namespace === undefined ? '' : `/namespaces/${segment(namespace)}`}/${plural}`;
}

function target(verb: string, resource: Resource<KubeObject>, name: ObjectName): Pick<Request, 'action' | 'path'> {
  const path = `${pathOf(resource, name.namespace)}/${segment(name.name)}`;
  return { action: `${verb} ${resource.kind} ${keyOf(name)}`, path };
}

/** An empty name or a dot would address the whole collection, which a DELETE would empty. */
function segment(name: string): string {
  if (/^\.{0,2}$|[/%]/.test(name)) throw new InvalidArgument(`"${name}" cannot be the name of a Kubernetes object.`);
  return encodeURIComponent(name);
}

function nameOf({ metadata }: KubeObject): ObjectName {
  return { name: metadata?.name ?? '', namespace: metadata?.namespace };
}

function typed({ apiVersion, kind }: Resource<KubeObject>, object: KubeObject): KubeObject {
  return { ...object, apiVersion, kind };
}

function unlessMissing(error: unknown): undefined {
  if (!(error instanceof NotFound)) throw error;
  return undefined;
}
