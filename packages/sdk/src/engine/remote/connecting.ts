import type { RemoteVolumes } from '../../contracts/remote.js';
import type { VolumeManager } from '../../contracts/volume-manager.js';
import { HawserError } from '../../errors.js';
import type { Connectors } from '../../host/connectors/connectors.js';

/** The node's methods of a back end whose `attach` may only say where the volume is. */
export function connectingWith(
  own: RemoteVolumes,
  connectors: Connectors | undefined,
): Pick<VolumeManager, 'attach' | 'detach' | 'check'> {
  return {
    async attach(ref, access, call) {
      // The attributes of the grant are lost with the state file, and the connector's own record is not.
      const connected = access.recovering ? await connectors?.find(ref, call) : undefined;
      if (connected !== undefined) return { kind: 'block', device: connected };
      const where = await own.attach(ref, access, call);
      if (where.kind === 'block' || where.kind === 'filesystem' || where.kind === 'directory') {
        if (own.detach) return where;
        throw new HawserError(
          'Internal',
          `The back end's attach() gave a ${where.kind} source, and it has no detach().`,
        );
      }
      if (!connectors) throw new HawserError('Internal', `The back end needs "${where.kind}" among its connectors.`);
      const connect = (): Promise<string> => connectors.connect(ref, where, { readOnly: access.readOnly }, call);
      return { kind: 'block', device: await call.step('connecting', connect) };
    },

    async detach(ref, call, attributes) {
      if (connectors) await call.step('disconnecting', () => connectors.disconnect(ref, call));
      await own.detach?.(ref, call, attributes);
    },

    check: async (ref, source, call) => (await connectors?.check(ref, call)) ?? own.check?.(ref, source, call),
  };
}
