// These import the controllers on first use, so that the operator, which never runs them, does not load them.
import type { FailoverOptions, VolumeControllerOptions } from '@hawser/kube-controllers';
import type { Engine } from '@hawser/sdk/engine';

/** @deprecated Import it from `@hawser/kube-controllers`. */
export async function startFailover(engine: Engine, options?: FailoverOptions): Promise<{ stop(): Promise<void> }> {
  return (await import('@hawser/kube-controllers')).startFailover(engine, options);
}

/** @deprecated Import it from `@hawser/kube-controllers`. */
export async function startVolumeControllers(
  engine: Engine,
  options: VolumeControllerOptions,
): Promise<{ stop(): Promise<void> }> {
  return (await import('@hawser/kube-controllers')).startVolumeControllers(engine, options);
}
