import type { Engine } from '@hawser/sdk/engine';
import {
  PluginCapability_VolumeExpansion_Type as Expansion,
  type IdentityDefinition,
  PluginCapability_Service_Type as Offer,
} from './generated/csi/v1/identity.js';
import type { Handlers } from './server.js';

export function driverName(engine: Engine): string {
  return `${engine.name}.hawser.dev`;
}

export function identityHandlers(engine: Engine, version: string): Handlers<IdentityDefinition> {
  return {
    getPluginInfo: () => ({ name: driverName(engine), vendorVersion: version }),
    // These describe the driver as a whole. CSI wants the same answer from each process, whatever its role.
    getPluginCapabilities: () => ({
      capabilities: [
        { service: { type: Offer.CONTROLLER_SERVICE } },
        { service: { type: Offer.VOLUME_ACCESSIBILITY_CONSTRAINTS } },
        ...(engine.abilities.expansion ? [{ volumeExpansion: { type: Expansion.ONLINE } }] : []),
      ],
    }),
    // A failed probe may get the driver restarted, so only its own faults count, and not the store's or the storage's.
    probe() {
      const { state, tasks } = engine.health();
      return { ready: state === undefined && tasks.length === 0 };
    },
  };
}
