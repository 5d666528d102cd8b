import type { Engine } from '@hawser/sdk/engine';
import {
  PluginCapability_VolumeExpansion_Type as Expansion,
  type IdentityDefinition,
  PluginCapability_Service_Type as PluginService,
} from './generated/csi/v1/identity.js';
import type { Handlers } from './server.js';

export function identityHandlers(engine: Engine, name: string, version: string): Handlers<IdentityDefinition> {
  return {
    getPluginInfo: () => ({ name, vendorVersion: version }),
    // These describe the driver as a whole. CSI wants the same answer from each process, whatever its role.
    getPluginCapabilities: () => ({
      capabilities: [
        { service: { type: PluginService.CONTROLLER_SERVICE } },
        { service: { type: PluginService.VOLUME_ACCESSIBILITY_CONSTRAINTS } },
        ...(engine.abilities.snapshots ? [{ service: { type: PluginService.GROUP_CONTROLLER_SERVICE } }] : []),
        ...(engine.abilities.expansion ? [{ volumeExpansion: { type: Expansion.ONLINE } }] : []),
      ],
    }),
    // A failed probe may get the driver restarted, which would not fix the store or the storage. So they do not count.
    probe() {
      const { state, tasks } = engine.health();
      return { ready: state === undefined && tasks.length === 0 };
    },
  };
}
