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

const has: LocalOperation<HandleRequest & { readonly kind?: string }, boolean> = {
  subject: ({ handle }) => handle,
  async run({ catalog }, { handle, kind = parseHandle(handle)?.kind }, call) {
    const found = await catalog[kind === 'snapshot' ? 'findSnapshot' : 'findVolume'](handle, call);
    return found !== undefined && !isCopyOfMove(found.metadata.transfer);
  },
};

function fencing(action: 'fence' | 'unfence'): LocalOperation<{ ref: string; client: string }, void> {
  return {
    subject: ({ ref }) => ref,
    run: ({ catalog }, { ref, client }, call) => catalog.ability('fencer', 'fence')[action](ref, client, call),
  };
}

/** The agent half that runs a controller's operations on this node, and the three that only the routing itself needs. */
export function nodeServer<Api>(core: ControllerCore, table: OperationTable<Api>): AgentHalf {
  const rows = new Map<string, LocalOperation<unknown, unknown>>([
    ...rowsOf(table),
    ['has', has],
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
