import { type Controller, type Engine, type Mounts, Unsupported } from '@hawser/sdk';
import type { AdminDefinition, Description_Kubelet } from './generated/hawser/v1/admin.js';
import { required } from './requests.js';
import type { Handlers } from './server.js';

export function adminHandlers(
  engine: Engine,
  version: string,
  kubelet: () => Description_Kubelet | undefined,
): Handlers<AdminDefinition> {
  const { abilities, holds, machine } = engine;
  const lacking = (role: string): never => {
    throw new Unsupported(`This Hawser runs as a ${machine.role} only. Use the endpoint of a ${role}.`);
  };
  const controller = (): Controller => engine.controller ?? lacking('controller');
  const mounts = (): Mounts => engine.mounts ?? lacking('node');

  return {
    describe: () => ({
      backend: engine.name,
      version,
      scope: engine.scope,
      role: machine.role,
      node: machine.node,
      bootId: machine.bootId,
      privileged: machine.privileged,
      sharedStore: engine.store.shared,
      fencing: abilities.fencing,
      kubelet: kubelet(),
    }),
    listOperations: () => ({ operations: engine.operations() }),
    listNodes: async (_request, caller) => ({ nodes: await engine.nodes.list(caller) }),

    async listHolds({ handle, node }, caller) {
      if (handle !== undefined) return { holds: await holds.list({ handle }, caller) };
      return { holds: await holds.list(node === undefined ? undefined : { node }, caller) };
    },

    fence: ({ key, token, reason }, caller) =>
      holds.revoke(
        { key: required(key, 'key'), token: required(token, 'token'), reason: required(reason, 'reason') },
        caller,
      ),

    getVolume: ({ handle }, caller) => controller().getVolume({ handle: required(handle, 'handle') }, caller),
    listVolumes: async (_request, caller) => ({ volumes: await controller().listVolumes(caller) }),
    listSnapshots: async (_request, caller) => ({
      snapshots: abilities.snapshots ? await controller().listSnapshots(caller) : [],
    }),

    mount: ({ handle, path, readOnly, block, mountFlags, attributes, secrets }, caller) =>
      mounts().mount(
        { handle, path: required(path, 'path'), readOnly, usage: { block, mountFlags }, attributes },
        { ...caller, secrets },
      ),
    unmount: ({ path }, caller) => mounts().unmount({ path: required(path, 'path') }, caller),
    grow: ({ handle, size, secrets }, caller) =>
      mounts()
        .expand({ handle: required(handle, 'handle'), size }, { ...caller, secrets })
        .then(() => ({})),
  };
}
