import { z } from 'zod';
import type { AgentHalf } from '../../contracts/service.js';
import type { Json } from '../../contracts/store.js';
import type { HandleRequest } from '../../engine/api.js';
import { type LocalOperation, type OperationTable, rowsOf, runLocally } from '../../engine/controller/dispatch.js';
import type { ControllerCore } from '../../engine/core.js';
import { isCopyOfMove } from '../../engine/transfer/marks.js';
import { parseHandle } from '../../engine/volumes/handle.js';
import { Unsupported } from '../../errors.js';

const workSchema = z.object({
  method: z.string(),
  request: z.looseObject({}),
  timeoutMs: z.number(),
  driver: z.string().optional(),
});

interface HasRequest extends HandleRequest {
  readonly kind?: string;
  /** The node is asked only because the handle names it. It answers `replica` for a volume that was moved away. */
  readonly isByHandle?: boolean;
}

const has: LocalOperation<HasRequest, boolean | 'replica'> = {
  subject: ({ handle }) => handle,
  async run({ catalog }, { handle, kind = parseHandle(handle)?.kind, isByHandle }, call) {
    const found = await catalog[kind === 'snapshot' ? 'findSnapshot' : 'findVolume'](handle, call);
    if (!found || isCopyOfMove(found.metadata.transfer)) return false;
    const { movedTo = catalog.home } = found.metadata;
    return isByHandle && movedTo !== catalog.home ? 'replica' : true;
  },
};

/** For a volume whose pool was carried to this node. */
const settle: LocalOperation<HandleRequest, void> = {
  subject: ({ handle }) => handle,
  async run({ backend, catalog }, { handle }, call) {
    const { volume } = await catalog.volume(handle, call);
    await backend.volumes.label(volume.ref, { movedto: catalog.home }, call);
  },
};

function fencing(action: 'fence' | 'unfence'): LocalOperation<{ ref: string; client: string }, void> {
  return {
    subject: ({ ref }) => ref,
    run: ({ catalog }, { ref, client }, call) => catalog.ability('fencer', 'fence')[action](ref, client, call),
  };
}

/** The agent half that runs a controller's operations on this node, and the four that only the routing itself needs. */
export function nodeServer<Api>(core: ControllerCore, table: OperationTable<Api>): AgentHalf {
  const rows = new Map<string, LocalOperation<unknown, unknown>>([
    ...rowsOf(table),
    ['has', has],
    ['settle', settle],
    ['fence', fencing('fence')],
    ['unfence', fencing('unfence')],
  ]);
  return {
    perform: async (work, { secrets, signal }) => {
      // A request is what a controller's typed method was given, and its values are checked as any caller's are.
      const { method, request, timeoutMs, driver } = workSchema.parse(work);
      const row = rows.get(method);
      if (!row) throw new Unsupported(`This node's Hawser does not know the operation ${method}. Upgrade it.`);
      // Logs and metrics know `has` by another name.
      const name = method === 'has' ? 'getOwner' : method;
      return ((await runLocally(core, name, row, request, { secrets, signal, timeoutMs, driver })) ?? null) as Json;
    },
  };
}
