-- Argo CD's health check for Engines, Tables and AlterJobs. It needs none of Lua's libraries.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Tablekeeper has not seen this spec yet"}
end

-- An annotation does not raise the generation, so the status may still ask for an approval that is there.
local annotations = obj.metadata.annotations or {}
if status.digest and status.digest == annotations["tablekeeper.dev/approve"] then
  return {status = "Progressing", message = "The change is approved"}
end

-- A sync wave ends only on Healthy or Degraded, and no new sync starts before it has ended. So what
-- waits for a person is Degraded, or the commit that it waits for could never be applied.
local health = {Ready = "Healthy", Stalled = "Degraded", Reconciling = "Progressing"}
local waitsForPerson = {AwaitingApproval = true, Suspended = true}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" and health[condition.type] then
    local state = waitsForPerson[condition.reason] and "Degraded" or health[condition.type]
    return {status = state, message = condition.message}
  end
end
return {status = "Progressing", message = "It has no conditions yet"}
