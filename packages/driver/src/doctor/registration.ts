import type { CsiServer } from '@hawser/frontend-csi';
import type { Description_Takeover } from '@hawser/frontend-csi/client';
import type { Finding } from '@hawser/sdk';
import { failure, ok, warning } from './findings.js';

export type Registration = NonNullable<ReturnType<CsiServer['registration']>>;

export function checkRegistration({ dir, registered, error }: Registration): Finding {
  const check = 'registration with kubelet';
  if (registered) return ok(check, `Registered through ${dir}.`);
  return failure(
    check,
    error === undefined
      ? [
          `kubelet has not looked at the socket in ${dir}/plugins_registry.`,
          "Check that kubelet runs, and set kubeletDir (--kubelet-dir) to kubelet's --root-dir.",
        ]
      : [
          `kubelet refused the driver: ${error}`,
          "Read kubelet's log. It must see the CSI socket at the same path as Hawser.",
        ],
  );
}

/** Waiting for the old plugin to leave is part of a takeover, so it is no failure. */
export function checkTakeover({ driver, kubelet, obstacle }: Description_Takeover): Finding {
  const check = `takeover of ${driver}`;
  if (obstacle !== undefined) return warning(check, [obstacle, 'Hawser takes its place by itself afterwards.']);
  return kubelet ? { ...checkRegistration(kubelet), check } : ok(check, 'Its name is served.');
}
