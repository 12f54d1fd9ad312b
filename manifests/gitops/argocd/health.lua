-- Argo CD's health check for Engines, Tables and AlterJobs. It needs none of Lua's libraries.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Tablekeeper has not seen this spec yet"}
end

local health = {Ready = "Healthy", Stalled = "Degraded", Reconciling = "Progressing"}
local waitsForPerson = {AwaitingApproval = true, Suspended = true}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" and health[condition.type] then
    local state = waitsForPerson[condition.reason] and "Suspended" or health[condition.type]
    return {status = state, message = condition.message}
  end
end
return {status = "Progressing", message = "It has no conditions yet"}
