import type { Call } from '../../contracts/call.js';
import type { HandleRequest } from '../../engine/api.js';
import type { Core } from '../../engine/core.js';
import { byHandle } from '../../engine/volumes/catalog.js';
import type { Address } from '../../engine/volumes/handle.js';
import { NotFound, toHawserError, unlessNotFound } from '../../errors.js';
import type { PagedListing } from '../../util/paged-listing.js';
import type { Membership } from '../membership.js';
import type { NodeRpc } from './node-rpc.js';
import type { Owners } from './owners.js';
import type { Placement } from './placement-record.js';
import type { Placements } from './placements.js';
import type { VolumeScheduler } from './scheduler.js';

// The usual ways in which an operation of a `node`-scope back end gets to the right nodes.

/** What a route works with. */
export interface Routing<Request, Result> {
  readonly core: Core;
  readonly membership: Membership;
  readonly owners: Owners;
  readonly placements: Placements;
  readonly scheduler: VolumeScheduler;
  readonly rpc: NodeRpc;
  readonly call: Call;
  /** Runs the operation on a node. */
  readonly send: (node: string, request: Request) => Promise<Result>;
}

export type Route<Request, Result> = (routing: Routing<Request, Result>, request: Request) => Promise<Result>;

/** One page of a listing, or all of it. */
export interface Page {
  /** The last handle of the page before, and empty for the first. */
  readonly after?: string;
  /** Only the volumes of this name. A node of Hawser 0.1.0 ignores it. */
  readonly name?: string;
}

/** etcd takes no record over 1.5 MiB, so listings travel in pages. */
const PAGE_SIZE = 1000;

/** For an operation that fails on a node that lacks the volume or the snapshot. */
export function toOwner<Request extends HandleRequest, Result>(kind: Address['kind']): Route<Request, Result> {
  return ({ owners, rpc, send }, request) => owners.run(request.handle, kind, rpc, (node) => send(node, request));
}

/** A deletion succeeds on a node that lacks the volume too, so the owner is confirmed first. */
export function deletionToOwner<Request extends HandleRequest>(kind: Address['kind']): Route<Request, void> {
  return async ({ call: { signal }, core, owners, placements, rpc, send }, request) => {
    const { handle } = request;
    if (!core.catalog.couldName(handle, kind)) return;
    const owner = await owners.find(handle, kind, rpc).catch(unlessNotFound);
    if (owner === undefined) return;
    await placements.amend(handle, { deleting: true }, signal);
    await send(owner, request).catch(async (error: unknown) => {
      if (['InUse', 'InvalidArgument'].includes(toHawserError(error).code))
        await placements.amend(handle, { deleting: undefined }, signal);
      throw error;
    });
    await placements.remove(handle, signal);
  };
}

/** Joins the listings of all nodes. For a silent one, `recorded` gives what a placement says. */
export function toEveryNode<Item extends HandleRequest & { readonly name: string }>(
  recorded: (placement: Placement) => Item | undefined,
): Route<Page, Item[]> {
  return async ({ call, membership, placements, send }, { name }) => {
    const listOn = async (node: string): Promise<Item[]> => {
      const all: Item[] = [];
      for (;;) {
        const page = await send(node, { after: all.at(-1)?.handle ?? '', ...(name !== undefined && { name }) });
        all.push(...page);
        if (page.length < PAGE_SIZE) return all;
      }
    };
    const lists = membership.members().map(async ({ node, silent }) => {
      if (!silent) return listOn(node);
      call.log.warn(`Node ${node} is silent, so what it has is listed from the placement records.`);
      return (await placements.onNode(node, call.signal)).map(recorded);
    });
    return byHandle((await Promise.all(lists)).flat()).filter(
      (item) => name === undefined || [item.name, item.handle].includes(name),
    );
  };
}

export function pageOf<Item extends HandleRequest>(
  pages: PagedListing<Item>,
  { after, name }: Page,
  list: () => Promise<Item[]>,
): Promise<Item[]> {
  return after === undefined ? list() : pages.page(after, PAGE_SIZE, list, name);
}

/** For a node that the caller has named. */
export async function refuseUnknownNode(membership: Membership, node: string, call: Call): Promise<void> {
  if (await membership.has(node, call.signal)) return;
  throw new NotFound(`Node ${node} is unknown. \`hawser node list\` shows the nodes.`);
}
