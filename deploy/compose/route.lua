-- Orthanc sends mammograms, rejection notes and reports on to fourview.
function OnStoredInstance(instanceId, tags)
  local modality = tags["Modality"]
  if modality == "MG" or modality == "KO" or modality == "SR" then
    SendToModality(instanceId, "fourview")
  end
end
